// The last two arguments are SECONDS and NAME. Uses SECONDS of CPU time in a function called NAME,
// prints "done" to stderr, and exits when its input ends.
const [seconds, name] = process.argv.slice(-2);
const hot = require('vm').runInThisContext(`(function ${name}(n) {
  let x = 1;
  for (let i = 0; i < n; i++) x = (Math.imul(x, 31) + i) | 0;
  return x;
})`, { filename: '/hot.js' });

const start = process.cpuUsage();
for (let iteration = 0; process.cpuUsage(start).user < seconds * 1e6; iteration++) {
  hot(3e6);
  // Compiling more code makes V8 flush its jitdump buffer, as in a real program.
  new RegExp(`(a|b${iteration})+c`).test('x'.repeat(2000));
}
console.error('done');
process.stdin.resume();
