// A lease is counted safely, whichever copy of a call its grant answers.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { openLocks } from "./support/clients.mjs";
import { startProxy } from "./support/proxy.mjs";
import { startServer, stopServers, until } from "./support/servers.mjs";

const server = await startServer();
after(stopServers);

test("a maximum hold counts from its grant, even if only a resent copy is answered", async (t) => {
  const { port, connections } = await startProxy(t, server);
  const locks = await openLocks(t, "ioredis", { port, lazyConnect: true }, { commandTimeoutMs: 60_000 });
  await locks.request("warm", () => {});
  connections[0].dropReplies();
  const acquired = locks.acquire("k", { leaseMs: 20_000, maxHoldMs: 20_000 });
  await until("it is granted", async () => (await server.admin.pttl("k")) > 0);
  await until("the hold has aged", async () => (await server.admin.pttl("k")) < 19_500);
  connections[0].close();
  const hold = await acquired;
  const leftMs = await server.admin.pttl("k");
  assert.ok(hold.remainingMs <= leftMs, `it counts on ${hold.remainingMs} ms of ${leftMs}`);
  await hold.release();
});
