// Starts a shell script, reads some of its output, and hands it over while more is coming.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";

import { handOver } from "../../../tracker/examples/hand-over.mjs";

const child = spawn("sh", ["-c", process.argv[2]]);
/** @type {{stdout: Buffer[], stderr: Buffer[]}} */
const earlier = { stdout: [], stderr: [] };
child.stdout.on("data", (chunk) => earlier.stdout.push(chunk));
child.stderr.on("data", (chunk) => earlier.stderr.push(chunk));

const bytesRead = () => Buffer.concat(earlier.stdout).length;
await new Promise((enough) => {
  child.stdout.on("data", () => bytesRead() > 100_000 && enough(null));
});
// A refusal must lose nothing either.
await assert.rejects(handOver(child, "", earlier));
await handOver(child, "job", earlier);
console.log(bytesRead());
