// parse.js TYPESCRIPT_DIRECTORY SECONDS: parse lib.dom.d.ts for SECONDS of CPU time.
"use strict";
const fs = require("fs");
const path = require("path");

const directory = path.resolve(process.argv[2]);
const ts = require(directory);
const text = fs.readFileSync(path.join(directory, "lib", "lib.dom.d.ts"), "utf8");

while (process.cpuUsage().user < 1e6 * process.argv[3])
	ts.createSourceFile("dom.d.ts", text, ts.ScriptTarget.Latest, true);
