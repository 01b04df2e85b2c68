// Uses CPU time in scripts whose names contain $SECRET, each in a separate function.
// The arguments are a command that waits until the recorder has read all samples so far.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import process from "node:process";
import vm from "node:vm";

const secret = process.env.SECRET;
const clock = "process.cpuUsage().user";
const loop = `for (const end = ${clock} + 60000; ${clock} < end;) for (let i = 0; i < 1e5; i++);`;
const buildSource = (name) => `function ${name}() { ${loop} } ${name}(); (() => { ${loop} })();`;
const waitForRecorder = () => execFileSync(process.argv[2], process.argv.slice(3));

// The recorder attaches its V8 reader after the first samples of the process.
eval(buildSource("warmUp"));
waitForRecorder();

await import(`data:text/javascript,const password = "a /${secret}"; ${buildSource("inData")}`);
await import(`data:text/javascript,const other = "${secret}"; ${buildSource("inData")}`);
fs.writeFileSync("module.mjs", buildSource("inQuery"));
await import(`${process.cwd()}/module.mjs?token=${secret}#${secret}`);
eval(`${buildSource("inEval")}\n//# sourceURL=https://user:${secret}@example.org/a.js?key=${secret}`);
vm.runInThisContext(buildSource("inBlob"), { filename: `blob:nodedata:${secret}` });
vm.runInThisContext(buildSource("inSource"), { filename: `let password = "${secret}"; run()` });
vm.runInThisContext(buildSource("inPlain"), { filename: "/srv/my app/plain.js" });

const pattern = new RegExp(`${secret}(a|b)*c`), text = secret + "ab".repeat(5000);
for (const end = process.cpuUsage().user + 60000; process.cpuUsage().user < end;) pattern.test(text);
waitForRecorder();
