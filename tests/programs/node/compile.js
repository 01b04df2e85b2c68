// compile.js TYPESCRIPT_DIRECTORY [ITERATIONS]: repeatedly type-check TypeScript's declarations.
"use strict";
const path = require("path");

const directory = path.resolve(process.argv[2]);
const iterations = Number(process.argv[3] || Infinity);
const ts = require(directory);

function checkTypes() {
	const program = ts.createProgram([path.join(directory, "lib", "typescript.d.ts")], { types: [] });
	ts.getPreEmitDiagnostics(program);
}

for (let iteration = 0; iteration < iterations; iteration++) {
	checkTypes();
	if (iteration === 0) console.log("ready");
}
