// Runs the JavaScript of docs/node.md. Its shell commands are run by .ci/test-node-package.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, test } from "node:test";
import { runProgram } from "./support/program.mjs";
import { root, startServer, stopServers } from "./support/servers.mjs";

const { port } = await startServer();
after(stopServers);

const manual = readFileSync(new URL("docs/node.md", root), "utf8").replaceAll(":6400", `:${port}`);
const snippets = [...manual.matchAll(/^```js\n(.*?)^```/gms)].map(([, source]) => source);
const [program] = snippets;
const outputs = [
  /^holding with fence \d+\nsold 1\n$/,
  /^locked: true\n$/,
  /^stopped by LockLostError\n$/,
  /^fence of the other: \d+\n$/,
  /^first\nsecond\n$/,
];

test("each snippet has an expected output", () => assert.equal(snippets.length, outputs.length));

for (const [index, snippet] of snippets.entries()) {
  test(`snippet ${index + 1}`, async () => {
    // The later ones take the place of the first one's request.
    const source = index === 0 ? program : program.replace(/^const sold.*?\n\n/ms, () => snippet);
    assert.match(await runProgram(source), outputs[index]);
  });
}
