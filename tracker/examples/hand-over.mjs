// Moves a running child of a Node program to the background, with `tracker bg adopt`.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { setImmediate } from "node:timers/promises";

/**
 * @param {import("node:child_process").ChildProcessWithoutNullStreams} child a child that still runs
 * @param {string} name the job's name
 * @param {{stdout: Buffer[], stderr: Buffer[]}} earlier filled by the caller's `data` listeners
 * @returns {Promise<unknown>} the job's record. If it rejects, the caller still has the child
 */
export async function handOver(child, name, earlier) {
  const pipes = [child.stdin, child.stdout, child.stderr];
  const descriptors = "--stdin-fd 3 --stdout-fd 4 --stderr-fd 5";
  const output = "--earlier-stdout /dev/fd/6 --earlier-stderr /dev/fd/7";
  const flags = `--json --pid ${child.pid} ${descriptors} ${output}`.split(" ");

  // Reads that the streams have scheduled must happen now, and not behind the supervisor's back.
  child.stdout.pause();
  child.stderr.pause();
  await setImmediate();

  // Node has read more than it has emitted. `read` passes the rest to the listeners, and `spawn`
  // stops the reading in the same tick, so no byte falls between the two readers.
  for (const stream of [child.stdout, child.stderr]) {
    while (stream.read() !== null);
  }
  const adopt = spawn("tracker", ["bg", "adopt", "--name", name, ...flags], {
    stdio: ["ignore", "pipe", "inherit", ...pipes, "pipe", "pipe"],
  });

  const [, record, , , , , stdout, stderr] = /** @type {import("node:stream").Duplex[]} */ (
    /** @type {unknown} */ (adopt.stdio)
  );
  // A refusal may come before these are read.
  stdout.on("error", () => {}).end(Buffer.concat(earlier.stdout));
  stderr.on("error", () => {}).end(Buffer.concat(earlier.stderr));
  try {
    const [json, [status]] = await Promise.all([text(record), once(adopt, "exit")]);
    if (status !== 0) throw new Error(`tracker bg adopt exited with ${status}`);
    for (const pipe of pipes) pipe.destroy();
    child.unref();
    return JSON.parse(json);
  } catch (error) {
    child.stdout.resume();
    child.stderr.resume();
    throw error;
  }
}
