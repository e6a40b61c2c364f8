// Drives Vite's dev server through `tracker mcp` with the official SDK.
// The argument is a directory whose node_modules holds both.

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createServer } from "node:net";

const peers = process.argv[2];
const loadPeer = createRequire(`${peers}/`);
const { Client } = loadPeer("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = loadPeer("@modelcontextprotocol/sdk/client/stdio.js");

/** Binds a loopback port and lets go of it. @param {number} port */
async function bind(port) {
  const server = createServer().listen(port, "127.0.0.1");
  await once(server, "listening");
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return address.port;
}

const client = new Client({ name: "test", version: "1" });
const env = { TRACKER_SOCKET: process.env.TRACKER_SOCKET, FORCE_COLOR: "1" };
await client.connect(new StdioClientTransport({ command: "tracker", args: ["mcp"], env }));

/** @param {string} name @param {object} args */
async function call(name, args) {
  /** @type {{isError: boolean, content: {text: string}[]}} */
  const result = await client.callTool({ name, arguments: args });
  assert(!result.isError, result.content[0].text);
  return Object.assign({}, ...result.content.map(({ text }) => JSON.parse(text)));
}

/** @type {{tools: {name: string, description: string}[]}} */
const { tools } = await client.listTools();
for (const name of ["start", "output", "update", "notices"]) {
  assert.match(tools.find((tool) => tool.name === name)?.description ?? "", /`wait`/);
}

// Below the range from which other tests are given their ports.
const port = await bind(10000 + (process.pid % 20000));
writeFileSync("index.html", "<h1>served</h1>");
// In a session of its own and without the marker, the server is beyond a process-group kill.
const vite = `${peers}/node_modules/.bin/vite --host 127.0.0.1 --port ${port} --strictPort`;
await call("start", { name: "dev", command: `env -u TRACKER_JOB setsid ${vite} & wait` });

const pattern = "Local: +http://127.0.0.1:\\d+/";
const ready = await call("wait", { name: "dev", pattern, regex: true, timeout_seconds: 50 });
assert.equal(ready.outcome, "matched", JSON.stringify(ready));
assert.match(await (await fetch(`http://127.0.0.1:${port}/`)).text(), /served/);
await assert.rejects(bind(port), { code: "EADDRINUSE" });

const output = (await call("output", { name: "dev" })).lines.join("\n");
assert.match(output, /VITE v[\d.]+ +ready in \d+ ms/);
assert(!output.includes("\x1b") && !output.includes("\\x1b"), output);

const stopped = await call("stop", { name: "dev" });
await bind(port);
assert.equal(stopped.job.status, "killed");
assert.equal(stopped.notices[0].attention, "context");
await client.close();
