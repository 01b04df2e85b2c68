// A Node service. GET /fault/NAME selects a fault, and GET /fault/none removes it.
const http = require("node:http");

const items = Array.from({ length: 1500 }, (_, id) => ({ id, name: `item ${id}` }));
const sessions = Array.from({ length: 300_000 }, (_, id) => ({ id }));
const uploads = [];
let fault = "none";

function renderCart() {
  return JSON.stringify(items).length;
}

function rankItems(count) {
  let total = 0;
  for (let i = 0; i < count; i++) total += Math.sin(i) * items[i % items.length].id;
  return total;
}

function purgeSessions() {
  globalThis.gc();
  return sessions.length;
}

function retainUpload() {
  uploads.push(new Uint8Array(1 << 20).fill(1));
}

function handleRequest(request, response) {
  if (request.url.startsWith("/fault/")) fault = request.url.slice("/fault/".length);
  if (fault === "gc") purgeSessions();
  if (fault === "leak") retainUpload();
  response.end(String(renderCart() + rankItems(fault === "rank" ? 1_000_000 : 20_000)));
}

http.createServer(handleRequest).listen(Number(process.argv[2]), "127.0.0.1");
