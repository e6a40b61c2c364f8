// Drives Vite's dev server through `tracker mcp` with the official SDK.
// The argument is a directory whose node_modules holds both.

import assert from "node:assert/strict";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:net";

import { connect, peers } from "./sdk.mjs";

/** Binds a loopback port and lets go of it. @param {number} port */
async function bind(port) {
  const server = createServer().listen(port, "127.0.0.1");
  await once(server, "listening");
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  await once(server.close(), "close");
  return address.port;
}

const { client, call, enter } = await connect({ env: { FORCE_COLOR: "1" } });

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

// Vite reads its keys only from a terminal.
const keyed = await call("start", { name: "keys", command: vite, pty: true, wait_for: "h + enter", wait_for_port: port });
assert.equal(keyed.port, port, JSON.stringify(keyed));
assert.equal(await enter("keys", "h", "to quit"), "  press q + enter to quit");
assert.match(await enter("keys", "r", "server restarted"), /^[^\\]*\[vite\] server restarted\.$/);

const again = await call("restart", { name: "keys", wait_for: "h + enter", wait_for_port: "any" });
assert.equal(again.port, port, JSON.stringify(again));
assert.notEqual(again.job.pid, keyed.job.pid);
assert.match(await (await fetch(`http://127.0.0.1:${port}/`)).text(), /served/);
await call("write", { name: "keys", text: "q\n" });
assert.equal((await call("wait", { name: "keys" })).job.exit_code, 0);
await bind(port);
await client.close();
