// Drives a Python REPL through `write`.

import assert from "node:assert/strict";

import { connect } from "./sdk.mjs";

const { client, call, enter } = await connect();
const started = await call("start", { name: "repl", command: "python3 -q", pty: true, wait_for: ">>>" });
assert.equal(started.outcome, "matched", JSON.stringify(started));
assert.equal(await enter("repl", "6 * 7", "42"), "42");
assert.equal(await enter("repl", "import time; print('asleep'.upper()); time.sleep(600)", "ASLEEP"), "ASLEEP");
const { cursor } = await call("write", { name: "repl", text: "\u0003" });
const interrupted = await call("wait", { name: "repl", pattern: ">>>", after: cursor });
assert.equal(interrupted.outcome, "matched", JSON.stringify(interrupted));
const { lines } = await call("output", { name: "repl" });
assert.deepEqual(lines.slice(0, 2), [">>> 6 * 7", "42"]);
assert(lines.includes("KeyboardInterrupt"), lines.join("\n"));
// After an interrupted last statement, Python would end itself with SIGINT.
assert.equal(await enter("repl", "'alive'.upper()", "ALIVE"), "'ALIVE'");
assert.equal((await call("wait", { name: "repl", pattern: "^>>> $", regex: true })).outcome, "matched");
await call("write", { name: "repl", close: true });
assert.equal((await call("wait", { name: "repl" })).job.exit_code, 0);
await client.close();
