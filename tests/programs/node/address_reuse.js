// Compiles, runs and garbage-collects two function variants alternately, so that they reuse each
// other's addresses. Each calls its own marker function. Needs --expose-gc and
// --allow-natives-syntax.
"use strict";
const vm = require("vm");

function burnCpu() {
	let x = 1;
	for (let i = 0; i < 2000; i++) x = (x ^ (x << 13) ^ (x >> 7)) + i | 0;
	return x;
}

const markers = [
	function runMarker0() { return burnCpu(); },
	function runMarker1() { return burnCpu(); },
];
// Prevent the markers from being inlined into the variants.
markers.forEach(new Function("f", "%NeverOptimizeFunction(f)"));

// While V8 parses this padding, the new script exists but its functions do not, so their addresses
// still hold the previous variant's data.
const padding = `/*${" ".repeat(4e6)}*/`;

function compileVariant(iteration, parity) {
	const source = `(() => {
		function callMarker${parity}(f) { return f() + ${1e6 + iteration}; }
		return function enterVariant${parity}(f) { return callMarker${parity}(f); };
	})()${padding}`;
	if (iteration % 32 < 24) return vm.runInThisContext(source, `/script${parity}.js`);
	return (0, eval)(source);
}

function runVariant(iteration) {
	const parity = iteration % 2;
	const variant = compileVariant(iteration, parity);
	// Some variants run long enough to be symbolized even by a delayed recorder.
	const until = process.cpuUsage().user + (iteration % 24 < 2 ? 250000 : 30000);
	while (process.cpuUsage().user < until)
		for (let i = 0; i < 20; i++) variant(markers[parity]);
}

console.log("ready");
for (let iteration = 0; ; iteration++) {
	runVariant(iteration);
	global.gc();
	global.gc();
}
