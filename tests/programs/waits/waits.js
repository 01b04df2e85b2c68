// Scenarios in which Node's threads wait. README.md describes the commands.
"use strict";
const childProcess = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const net = require("node:net");
const readline = require("node:readline");
const { Worker, isMainThread, workerData } = require("node:worker_threads");

const WORKER_COUNT = 2;

function acquireLock(lock) {
	while (Atomics.compareExchange(lock, 0, 0, 1) !== 0)
		Atomics.wait(lock, 0, 1, 100);
}

// Node's own sockets never block, so the test passes a connected, blocking descriptor.
function callUpstream(fd) {
	fs.writeSync(fd, "?");
	fs.readSync(fd, Buffer.alloc(1));
}

function runProcess() {
	childProcess.spawnSync("sleep", ["0.2"]);
}

function startWorkers(name, argument, count = WORKER_COUNT) {
	return Promise.all(Array.from({ length: count },
		() => once(new Worker(__filename, { workerData: { name, argument } }), "online")));
}

const scenarios = {
	lock: () => startWorkers("acquireLock", new Int32Array(new SharedArrayBuffer(4)).fill(1)),
	upstream: fd => startWorkers("callUpstream", Number(fd)),
	primitives: () => startWorkers("runProcess", null, 1),
	async idle() {
		await once(net.createServer().listen(0, "127.0.0.1"), "listening");
		// The first asynchronous file operation starts libuv's thread pool.
		await fs.promises.stat(".");
	},
};

async function main() {
	for await (const line of readline.createInterface({ input: process.stdin })) {
		const [scenario, argument] = line.split(" ");
		await scenarios[scenario](argument);
		console.log("started");
	}
	process.kill(process.pid);
}

if (isMainThread)
	main();
else
	for (;;)
		({ acquireLock, callUpstream, runProcess })[workerData.name](workerData.argument);
