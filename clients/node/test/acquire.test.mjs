// Holds that the caller releases, and asking whether a lock is held.

import assert from "node:assert/strict";
import { once } from "node:events";
import { after, beforeEach, test } from "node:test";
import { LockLostError, LockTimeoutError } from "redis-lock-client";
import { openLocks } from "./support/clients.mjs";
import { collectWarnings, occupy, untilWaiters } from "./support/locks.mjs";
import { startServer, stopServers, until } from "./support/servers.mjs";

const server = await startServer();
const { admin } = server;
const open = (t, options) =>
  openLocks(t, "ioredis", { port: server.port, connectionName: t.name.split(" ")[0] }, options);
beforeEach(() => admin.flushall());
after(stopServers);

for (const names of ["k", ["j", "k"]]) {
  for (const method of ["release", Symbol.asyncDispose]) {
    test(`a hold on ${names} lasts until its ${String(method)}, and a second call does nothing`, async (t) => {
      const locks = await open(t);
      const hold = await locks.acquire(names);
      assert.deepEqual([hold.valid, await admin.dbsize()], [true, [names].flat().length]);
      await hold[method]();
      assert.deepEqual([hold.valid, await admin.dbsize()], [false, 0]);
      const next = await locks.acquire(names);
      await hold.release();
      await next.release();
    });
  }
}

test("a busy lock gives null, a timeout or a wait, as for a request", async (t) => {
  const locks = await open(t);
  const free = await occupy(server, "k");
  assert.equal(await locks.acquire("k", { ifAvailable: true }), null);
  await assert.rejects(locks.acquire("k", { waitMs: 20 }), LockTimeoutError);
  const waiting = locks.acquire("k");
  await untilWaiters(server, "k", 1);
  await free();
  await (await waiting).release();
});

test("a loss is reported by the release and by one warning, and spares the next hold", async (t) => {
  const [locks, warnings] = [await open(t), collectWarnings(t)];
  const hold = await locks.acquire("k");
  await admin.del("k");
  const next = await locks.acquire("k");
  await assert.rejects(hold.release(), LockLostError);
  await hold[Symbol.asyncDispose]();
  await next.release();
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /"k" was lost/);
});

test("a fixed lease is checked after a broken connection, and not lengthened", async (t) => {
  const locks = await open(t, { leaseMs: 600_000 });
  collectWarnings(t);
  const [kept, deleted] = await Promise.all(["kept", "deleted"].map((key) => locks.acquire(key, { renew: false })));
  const end = await admin.pexpiretime("kept");
  await admin.del("deleted");
  await Promise.all([once(deleted.signal, "abort"), admin.client("KILL", "TYPE", "normal")]);
  assert.deepEqual([kept.valid, await admin.pexpiretime("kept")], [true, end]);
  await kept.release();
});

test("close does not wait for a hold, which works on, and the connections end with it", async (t) => {
  const locks = await open(t);
  const hold = await locks.acquire("k");
  await locks.close();
  await assert.rejects(locks.acquire("j"), /Locks is closed/);
  await assert.rejects(locks.isLocked("k"), /Locks is closed/);
  assert.equal(await hold.call("INCR", "count"), 1);
  await hold.release();
  await until("only the client's is left", async () => (await admin.client("LIST")).match(/name=close/g)?.length === 1);
});

test("isLocked is true for a hold in any mode", async (t) => {
  const locks = await open(t);
  for (const options of [{}, { mode: "shared" }, { limit: 2 }, { permits: { of: 2 } }]) {
    assert.equal(await locks.isLocked("k"), false);
    assert.equal(await locks.request("k", options, () => locks.isLocked("k")), true);
  }
});

test("isLocked names a bad name and a key of another type", async (t) => {
  const locks = await open(t);
  await admin.rpush("list", "item");
  await assert.rejects(locks.isLocked("list"), { name: "LockError", message: /another type/ });
  await assert.rejects(locks.isLocked(["k"]), { name: "TypeError", message: /name must be/ });
});
