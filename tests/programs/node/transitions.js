// Runs each type of transition between JavaScript and other code, on two threads, until killed.
"use strict";
const crypto = require("crypto");
const threads = require("worker_threads");
const vm = require("vm");

function burnCpu() {
	let x = 1;
	for (let i = 0; i < 200000; i++) x = (x ^ (x << 13) ^ (x >> 7)) + i | 0;
	return x;
}

const text = "ab".repeat(300);
function matchRegexp() {
	return /^(?:a|b)*?(?:a|b)*?c/.test(text);
}

// (func (export "count") (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) 1)))))
const { Instance, Module } = globalThis.WebAssembly;
const wasm = new Instance(new Module(Buffer.from(
	"0061736d01000000" + "01050160017f00" + "03020100" + "07090105636f756e740000" +
	"0a10010e000340200041016b22000d000b0b", "hex"))).exports;
function callWasm() {
	wasm.count(1000000);
}

function compareNumbers(a, b) {
	return burnCpu() & (a - b);
}

function sortArray() {
	return [2, 1].sort(compareNumbers);
}

const block = Buffer.alloc(1 << 18);
function hashBlock() {
	return crypto.createHash("md5").update(block).digest();
}

// Has a non-Latin-1 name, a scope too large to store its local names inline, and CRLF line endings.
const locals = Array.from({ length: 100 }, (_, i) => "v" + i);
const unicodeFunction = vm.runInThisContext(
	`(burnCpu) => {\r\n\r\nreturn function größe関数() { let ${locals}; burnCpu(); return () => [${locals}]; }; }`,
	{ filename: "/virtual.js", lineOffset: 40 })(burnCpu);

async function awaitPromise() {
	await null;
	return burnCpu();
}

function recurseToDepth(depth) {
	return depth ? recurseToDepth(depth - 1) + 1 : burnCpu();
}

async function runMainThread() {
	for (let iteration = 0; ; iteration++) {
		matchRegexp();
		callWasm();
		sortArray();
		hashBlock();
		unicodeFunction();
		recurseToDepth(200);
		await awaitPromise();
		if (iteration === 3) console.log("ready");
	}
}

function runWorkerThread() {
	for (;;) burnCpu();
}

if (threads.isMainThread) new threads.Worker(__filename).on("online", runMainThread);
else runWorkerThread();
