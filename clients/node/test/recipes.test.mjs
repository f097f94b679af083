// Runs the JavaScript in the README, docs/recipes.md and docs/migrating.md.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { after, beforeEach, test } from "node:test";
import { Redis } from "ioredis";
import { LockLostError, Locks, LockTimeoutError } from "redis-lock-client";
import Redlock from "redlock";
import { occupy, unreachable, untilWaiters } from "./support/locks.mjs";
import { host, root, startServer, stopServers } from "./support/servers.mjs";

const server = await startServer("lock.string-keys held");
const { admin, port } = server;
const clients = [];
class TrackedRedis extends Redis {
  constructor(url) {
    super(url);
    clients.push(this);
  }
}
const client = new TrackedRedis(`redis://${host}:${port}`);
const locks = new Locks(client);
beforeEach(() => admin.flushall());
after(async () => {
  await locks.close();
  for (const client of clients) client.disconnect();
  await stopServers();
});

const pages = ["README.md", "docs/recipes.md", "docs/migrating.md"].map((page) => readFileSync(new URL(page, root)));
const snippets = [...pages.join("").matchAll(/^```js\n(.*?)^```/gms)].map(([, source]) => source);
// The work that picks a snippet, and the locks that it must run under.
const waiting = {
  sell: ["stock:42"],
  transfer: ["account:a", "account:b"],
  exportReport: ["exports"],
  buildReport: ["report"],
};
const others = ["createOrder", "runJob", "leadOneStep"];
const AsyncFunction = (async () => {}).constructor;

function run(job, work) {
  const source = snippets.find((snippet) => snippet.includes(`${job}(`)).replace(":6400", `:${port}`);
  const names = { Locks, Redis: TrackedRedis, locks, user: 7, from: "b", to: "a", [job]: work };
  return new AsyncFunction(...Object.keys(names), `{ ${source} }`)(...Object.values(names));
}

test("every snippet is tested here", () => assert.equal(snippets.length, Object.keys(waiting).length + others.length));

for (const [job, keys] of Object.entries(waiting)) {
  test(`${job} waits its turn, and works under its locks`, async () => {
    const held = [];
    const free = await occupy(server, keys[0]);
    const done = run(job, async () => held.push(await admin.exists(keys)));
    await untilWaiters(server, keys[0], 1);
    assert.deepEqual(held, []);
    await free();
    await done;
    assert.deepEqual([held, await admin.dbsize()], [[keys.length], 0]);
  });
}

test("a second click is turned away", async () => {
  const first = run("createOrder", () => run("createOrder", unreachable));
  await assert.rejects(first, LockTimeoutError);
});

test("a job runs once, and a crash would not reopen it", async () => {
  let lease;
  await run("runJob", async () => {
    lease = await admin.pttl("job");
  });
  await run("runJob", unreachable);
  assert.ok(lease > 30_000 && lease <= 50_000);
});

test("a deposed leader stops", async () => {
  const leading = run("leadOneStep", () => admin.del("leader"));
  await assert.rejects(leading, LockLostError);
});

test("three exports run at once, and the fourth waits", async () => {
  for (const token of "abc") await admin.call("LOCK.ACQUIRE", "exports", token, 600_000, "PERMITS", 1, "OF", 3);
  let info;
  const done = run("exportReport", async () => {
    info = await admin.call("LOCK.INFO", "exports");
  });
  await untilWaiters(server, "exports", 1);
  await admin.call("LOCK.RELEASE", "exports", "c");
  await done;
  assert.equal(info[info.indexOf("permits_in_use") + 1], 3);
});

test("redlock and the library exclude each other during a migration", async () => {
  const redlock = new Redlock([client], { retryCount: 0 });
  const before = await redlock.acquire(["report"], 600_000);
  await assert.rejects(locks.request("report", { waitMs: 0 }, unreachable), LockTimeoutError);
  await before.release();
  await run("buildReport", () => assert.rejects(redlock.acquire(["report"], 600_000), /quorum/));
});
