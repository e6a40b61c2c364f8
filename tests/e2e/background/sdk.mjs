// A client of `tracker mcp` from the official SDK, which passes the server only a few variables.
// A script's argument is a directory whose node_modules holds the SDK.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

export const peers = process.argv[2];
const loadPeer = createRequire(`${peers}/`);
const { Client } = loadPeer("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = loadPeer("@modelcontextprotocol/sdk/client/stdio.js");

/** @param {{cwd?: string, env?: object}} options */
export async function connect({ cwd, env } = {}) {
  const client = new Client({ name: "test", version: "1" });
  env = { TRACKER_SOCKET: process.env.TRACKER_SOCKET, ...env };
  await client.connect(new StdioClientTransport({ command: "tracker", args: ["mcp"], cwd, env }));

  /** The result and its notices. @param {string} name @param {object} args @param {object} [options] */
  async function call(name, args, options) {
    /** @type {{isError: boolean, content: {text: string}[]}} */
    const result = await client.callTool({ name, arguments: args }, undefined, options);
    assert(!result.isError, result.content[0].text);
    return Object.assign({}, ...result.content.map(({ text }) => JSON.parse(text)));
  }

  /** Types a line, and returns the answer. @param {string} name @param {string} line @param {string} pattern */
  async function enter(name, line, pattern) {
    const { cursor } = await call("write", { name, text: `${line}\n` });
    const awaited = await call("wait", { name, pattern, after: cursor });
    assert.equal(awaited.outcome, "matched", JSON.stringify(awaited));
    return awaited.line;
  }

  return { client, call, enter };
}
