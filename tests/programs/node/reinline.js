// Needs --allow-natives-syntax and --expose-gc. For each byte of input, compiles a new caller
// twice, inlining a different callee with the same body each time, and prints a line. The second
// compilation usually reuses the address of the first. The process is named gN only while calleeN
// runs.
const fs = require("fs");

const body = "{ for (let i = 0; i < 1e5; i++) x = (x ^ (x << 13)) + i | 0; return x; }";
const callees = (0, eval)(`[${[0, 1].map((n) => `function callee${n}(x) ${body}`)}]`);
const callers = (0, eval)(`[${"(x, callee) => callee(x) + 1 | 0,".repeat(100)}]`);
const prepareFunction = new Function("f", "%PrepareFunctionForOptimization(f)");
const optimizeFunction = new Function("f", "%OptimizeFunctionOnNextCall(f)");
const discardCode = new Function("f", "%DeoptimizeFunction(f); %ClearFunctionFeedback(f)");

function runCompiled(caller, index) {
	prepareFunction(caller);
	caller(1, callees[index]);
	optimizeFunction(caller);
	caller(2, callees[index]);
	process.title = `g${index}`;
	for (let i = 0; i < 300; i++) caller(3, callees[index]);
	process.title = "between";
}

new Function("f", "%NeverOptimizeFunction(f)")(runCompiled);
callees.forEach(prepareFunction);
for (const caller of callers) {
	fs.writeSync(1, "ready\n");
	fs.readSync(0, Buffer.alloc(1));
	runCompiled(caller, 0);
	discardCode(caller);
	globalThis.gc();
	globalThis.gc();
	runCompiled(caller, 1);
}
