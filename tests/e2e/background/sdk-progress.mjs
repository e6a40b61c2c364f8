// The job ends only once the client has been told twice that its wait is still at work.

import assert from "node:assert/strict";

import { connect } from "./sdk.mjs";

const { client, call } = await connect();
await call("start", { name: "job", command: "cat" });

/** @type {number[]} */
const reports = [];
/** @param {{progress: number}} report */
function onprogress({ progress }) {
  if (reports.push(progress) === 2) void call("write", { name: "job", close: true });
}
// The client gives up on a call that is silent for less time than the two reports take.
const options = { onprogress, timeout: 9500, resetTimeoutOnProgress: true };
const awaited = await call("wait", { name: "job", timeout_seconds: 3600 }, options);
assert.equal(awaited.outcome, "ended");
assert(reports[0] < reports[1], `${reports}`);
await client.close();
