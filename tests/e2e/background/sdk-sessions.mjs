// Two clients in the projects `one` and `two`, and then two in `one`, use the same names at once.

import assert from "node:assert/strict";

import { connect } from "./sdk.mjs";

/** @typedef {Awaited<ReturnType<typeof connect>>} Session */

/** @param {Session} session @param {object} args @returns {Promise<string[]>} */
async function listed({ call }, args = {}) {
  /** @type {{jobs: {id: string}[]}} */
  const { jobs } = await call("list", args);
  return jobs.map(({ id }) => id).sort();
}

/** Starts `dev`, and runs `tests` to its end. @param {Session} session @param {number} status */
async function work(session, status) {
  const { call, enter } = session;
  const dev = await call("start", { name: "dev", command: `while read -r line; do echo "${status} $line"; done` });
  const tests = await call("start", { name: "tests", command: `read -r _; echo status ${status}; exit ${status}` });
  assert.equal(await enter("dev", "ping", "ping"), `${status} ping`);
  return { ...session, status, dev: dev.job.id, tests: tests.job.id };
}

for (const directories of [["one", "two"], ["one", "one/src"]]) {
  const sessions = await Promise.all(directories.map((cwd) => connect({ cwd })));
  const both = await Promise.all(sessions.map(work));
  await Promise.all(
    both.map(async (session) => {
      const written = await session.call("write", { name: "tests", close: true });
      const { job, lines, notices = [] } = await session.call("wait", { name: "tests" });
      assert.deepEqual([job.id, job.exit_code, lines], [session.tests, session.status, [`status ${session.status}`]]);
      const told = [...(written.notices ?? []), ...notices];
      assert.deepEqual(told.map(({ id }) => id), [session.tests]);
      assert.deepEqual(await listed(session), [session.dev, session.tests].sort());
    }),
  );

  const [first, second] = both;
  assert.equal((await first.call("stop", { name: "dev" })).job.id, first.dev);
  assert.deepEqual((await first.call("clear", {})).cleared, ["dev", "tests"]);
  assert.deepEqual(await listed(first), []);
  assert((await listed(first, { all: true })).includes(second.dev));
  const name = "dev";
  for (const [tool, args] of Object.entries({
    stop: { name },
    restart: { name },
    signal: { name, signal: "KILL" },
    write: { name, close: true },
    update: { name, clear: true },
    clear: { names: [name] },
    wait: { name },
    output: { name },
    tree: { name },
  })) {
    await assert.rejects(first.call(tool, args), new RegExp(`no job is named .*${second.dev}`));
  }

  assert.equal(await second.enter("dev", "still there", "there"), "1 still there");
  assert.deepEqual((await second.call("output", { name: "tests" })).lines, ["status 1"]);
  assert.equal((await first.call("stop", { name: second.dev })).job.status, "killed");
  await Promise.all(sessions.map(({ client }) => client.close()));
}
