// While the event loop is stalled, no timer runs and no socket is read.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { LockLostError } from "redis-lock-client";
import { openLocks } from "./support/clients.mjs";
import { occupy, stall, untilWaiters } from "./support/locks.mjs";
import { startServer, stopServers, until } from "./support/servers.mjs";

const server = await startServer();
const leaseMs = 1000;
after(stopServers);

test("a grant that was mostly spent before it was read is lengthened before the work", async (t) => {
  const locks = await openLocks(t, "ioredis", { port: server.port }, { leaseMs: 3000 });
  const free = await occupy(server, "k");
  const request = locks.request("k", (hold) => hold.remainingMs);
  await untilWaiters(server, "k", 1);
  await until("its poll blocks", async () => (await server.admin.info("clients")).includes("blocked_clients:1"));
  const freed = free();
  stall(2000);
  await freed;
  assert.ok((await request) > 1000);
});

for (const name of ["ioredis", "redis"]) {
  describe(name, () => {
    test("a stall beyond the lease is a loss, which shows before any timer has run", async (t) => {
      const locks = await openLocks(t, name, { port: server.port }, { leaseMs });
      let seen;
      const request = locks.request("k", (hold) => {
        const { signal } = hold;
        stall(leaseMs);
        seen = [hold.valid, hold.remainingMs, signal.aborted];
      });
      await assert.rejects(request, { name: "LockLostError", message: /the event loop was stalled/ });
      assert.deepEqual(seen, [false, 0, true]);
      assert.equal(await locks.request("k", (hold) => hold.valid), true);
    });

    test("it is a loss even if the work never looks, and the server still has the hold", async (t) => {
      const locks = await openLocks(t, name, { port: server.port }, { leaseMs });
      const request = locks.request("k", async ({ token }) => {
        await server.admin.call("LOCK.RENEW", "k", token, 600_000);
        stall(leaseMs);
      });
      await assert.rejects(request, LockLostError);
      assert.equal(await server.admin.exists("k"), 0);
    });

    test("a grant that ran out before it was read is not used", async (t) => {
      const locks = await openLocks(t, name, { port: server.port }, { leaseMs });
      const free = await occupy(server, "k");
      const request = locks.request("k", ({ token }) => server.admin.call("LOCK.HELD", "k", token));
      await untilWaiters(server, "k", 1);
      await until("its poll blocks", async () => (await server.admin.info("clients")).includes("blocked_clients:1"));
      const freed = free();
      stall(leaseMs * 1.5);
      await freed;
      assert.equal(await request, 1);
    });

    test("a callback does not begin if another's stall has used up its lease", async (t) => {
      const locks = await openLocks(t, name, { port: server.port }, { leaseMs });
      await locks.request("warm", () => {});
      const validAtStart = [];
      const work = (hold) => {
        validAtStart.push(hold.valid);
        stall(leaseMs);
      };
      const requests = ["a", "b"].map((key) => assert.rejects(locks.request(key, work), LockLostError));
      // So that both replies are read at once.
      await new Promise(setImmediate);
      stall(20);
      await Promise.all(requests);
      assert.ok(validAtStart.length > 0 && validAtStart.every(Boolean), `valid at the start: ${validAtStart}`);
    });

    test("a reply that came during a stall is not taken for a silent server", async (t) => {
      const locks = await openLocks(t, name, { port: server.port }, { commandTimeoutMs: 1000 });
      await locks.request("k", async (hold) => {
        const reply = hold.call("SET", "written", "once");
        // Commands are written at the next turn.
        await new Promise(setImmediate);
        stall(2000);
        assert.equal(await reply, "OK");
      });
    });

    test("nor is a grant", async (t) => {
      const locks = await openLocks(t, name, { port: server.port }, { commandTimeoutMs: 1000 });
      await locks.request("warm", () => {});
      const request = locks.request("k", { ifAvailable: true }, (hold) => hold.valid);
      await new Promise(setImmediate);
      stall(1500);
      assert.equal(await request, true);
    });
  });
}
