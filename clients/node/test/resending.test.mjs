// A lease is counted safely, whichever copy of a call its grant answers.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { openLocks } from "./support/clients.mjs";
import { occupy, unreachable, untilWaiters } from "./support/locks.mjs";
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

/** Starts a request that holds its first key and waits for its second, and then loses the replies to its commands. */
async function waitInSilence(t, [first, second], options, callback) {
  const { port, connections } = await startProxy(t, server);
  const locks = await openLocks(t, "ioredis", { port, lazyConnect: true }, { commandTimeoutMs: 60_000 });
  const free = await occupy(server, second);
  const request = locks.request([first, second], options, callback);
  await untilWaiters(server, second, 1);
  await until("it polls", () => connections.length === 2);
  connections[0].dropReplies();
  return { locks, request, free, commands: connections[0] };
}

test("work under several locks waits for a renewal that is under way", async (t) => {
  const exists = () => server.admin.exists("a1");
  const { request, free, commands } = await waitInSilence(t, ["a1", "b1"], { leaseMs: 6000 }, exists);
  const end = await server.admin.pexpiretime("a1");
  await until("it renews", async () => (await server.admin.pexpiretime("a1")) !== end);
  await server.admin.del("a1");
  await free();
  await Promise.race([request, sleep(300)]);
  commands.close();
  assert.equal(await request, 1);
});

test("giving up during that renewal gives the locks back", async (t) => {
  const controller = new AbortController();
  const options = { leaseMs: 600_000, signal: controller.signal };
  const { locks, request, free, commands } = await waitInSilence(t, ["a2", "b2"], options, unreachable);
  const end = await server.admin.pexpiretime("a2");
  await free();
  await until("it renews", async () => (await server.admin.pexpiretime("a2")) !== end);
  controller.abort();
  await assert.rejects(request, { name: "AbortError" });
  await until("both are free", async () => (await server.admin.exists("a2", "b2")) === 0);
  commands.close();
  await locks.close();
});
