// Alternates between JavaScript and embedded Python. The argument is the path of python_runner.
const addon = { exports: {} };
process.dlopen(addon, process.argv[2]);

function hostInner() {
  let sum = 0;
  for (let i = 0; i < 2000000; i++) sum = (sum * 31 + i) | 0;
  return sum;
}

function hostOuter() {
  globalThis.sink = hostInner();
  addon.exports();
}

hostOuter();
console.error("ready");
for (;;) hostOuter();
