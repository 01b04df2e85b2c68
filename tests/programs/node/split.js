// Spends three quarters of its time in heavy() and one in light(), until it is killed.
"use strict";

function heavy(x) {
	for (let i = 0; i < 300000; i++) x = (x ^ (x << 13) ^ (x >> 7)) + i | 0; // heavy's loop
	return x;
}

function light(x) {
	for (let i = 0; i < 100000; i++) x = (x ^ (x << 13) ^ (x >> 7)) + i | 0; // light's loop
	return x;
}

class Ledger {
	reconcile() {
		this.sum = heavy(this.sum | 0); // calls heavy
		this.sum = light(this.sum | 0); // calls light
	}
}

function main() {
	const ledger = new Ledger();
	for (let ready = false; ; ) {
		ledger.reconcile(); // calls reconcile
		if (!ready && process.cpuUsage().user > 400000) {
			ready = true;
			console.log("ready");
		}
	}
}

main();
