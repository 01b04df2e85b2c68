// See growth.c. This program has only buffers, and needs --expose-gc.
const readline = require("node:readline");

const kept = [];

function useScratch() {
  return Buffer.alloc(40 << 20, 1).length;
}

function fillCache() {
  kept.push(Buffer.alloc(2 << 20, 1));
}

readline.createInterface({ input: process.stdin }).on("line", (line) => {
  for (let count = Number(line); count > 0; count--) {
    useScratch();
    fillCache();
  }
  // The second collection waits until the buffers that the first one found have been freed.
  globalThis.gc();
  globalThis.gc();
  console.log("done");
});
