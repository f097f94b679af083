// One AbortSignal ends the wait, and another tells the work of a loss.

import assert from "node:assert/strict";
import { getEventListeners, once } from "node:events";
import { after, test } from "node:test";
import { setImmediate as nextTurn } from "node:timers/promises";
import { LockLostError } from "redis-lock-client";
import { openLocks } from "./support/clients.mjs";
import { lockInfo, occupy, unreachable, untilWaiters } from "./support/locks.mjs";
import { startServer, stopServers } from "./support/servers.mjs";

const server = await startServer();
const open = (t, options) => openLocks(t, "ioredis", { port: server.port }, options);
after(stopServers);

test("a signal that has aborted rejects with its reason, even if the lock is free", async (t) => {
  const locks = await open(t);
  const reason = new Error("too late");
  await assert.rejects(locks.request("free", { signal: AbortSignal.abort(reason) }, unreachable), reason);
});

test("AbortSignal.timeout ends a wait", async (t) => {
  const locks = await open(t);
  await occupy(server, "timeout");
  const request = locks.request("timeout", { signal: AbortSignal.timeout(50) }, unreachable);
  await assert.rejects(request, { name: "TimeoutError" });
  await locks.close();
  assert.equal((await lockInfo(server, "timeout")).waiters, 0);
});

test("many waits share one listener on a signal, and all end with its reason", async (t) => {
  const locks = await open(t);
  await occupy(server, "crowd");
  const controller = new AbortController();
  const { signal } = controller;
  const outcomes = Promise.allSettled(
    Array.from({ length: 50 }, () => locks.request("crowd", { signal }, unreachable)),
  );
  await untilWaiters(server, "crowd", 50);
  assert.equal(getEventListeners(signal, "abort").length, 1);
  controller.abort("shutdown");
  assert.deepEqual(await outcomes, Array(50).fill({ status: "rejected", reason: "shutdown" }));
  assert.equal(getEventListeners(signal, "abort").length, 0);
  await locks.close();
  assert.equal((await lockInfo(server, "crowd")).waiters, 0);
});

test("an abort at any turn of the event loop leaves nothing", async (t) => {
  const locks = await open(t);
  await locks.request("warm", () => {});
  const keys = [];
  let hasRun = false;
  for (let turns = 0; !hasRun; turns = turns * 2 + 1) {
    const controller = new AbortController();
    keys.push(`race:${turns}`, `race:${turns}:a`, `race:${turns}:b`);
    const ask = (names) => locks.request(names, { signal: controller.signal }, () => true).catch(() => false);
    const requests = [ask(keys.at(-3)), ask(keys.slice(-2))];
    for (let turn = 0; turn < turns; turn++) await nextTurn();
    controller.abort();
    hasRun = (await Promise.all(requests)).every(Boolean);
  }
  await locks.close();
  assert.equal(await server.admin.exists(keys), 0);
});

test("an abort after the grant leaves the work and its hold alone", async (t) => {
  const locks = await open(t);
  const controller = new AbortController();
  const hold = await locks.request("late", { signal: controller.signal }, async (hold) => {
    controller.abort();
    assert.equal(await hold.call("INCR", "late:count"), 1);
    return hold;
  });
  assert.deepEqual([hold.valid, hold.remainingMs, hold.signal.aborted], [false, 0, false]);
  await assert.rejects(hold.call("INCR", "late:count"), /it has been released/);
});

for (const names of ["deleted", ["kept", "deleted"]]) {
  test(`the hold's signal aborts with the error that the request then gives, for ${names}`, async (t) => {
    const locks = await open(t, { leaseMs: 3000 });
    let reason;
    const request = locks.request(names, async ({ signal }) => {
      await Promise.all([once(signal, "abort"), server.admin.del("deleted")]);
      ({ reason } = signal);
    });
    await assert.rejects(request, (error) => error === reason && error instanceof LockLostError);
    assert.match(reason.message, /"deleted" was lost: the server no longer has the hold/);
  });
}
