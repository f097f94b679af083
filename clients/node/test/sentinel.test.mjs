// Under Sentinel, locks go where the user's client goes.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { Locks } from "redis-lock-client";
import { IOREDIS, open, openLocks } from "./support/clients.mjs";
import { occupy, unreachable, untilWaiters } from "./support/locks.mjs";
import { startReplica, startSentinel, startServer, stopServers, until } from "./support/servers.mjs";

const topology = "sentinel";
const server = await startServer();
after(stopServers);

test("holds, waits and new requests leave a primary that the client has left", async (t) => {
  // Nothing else can move them: the old primary confirms without its replica, and is never demoted.
  const primary = await startServer("lock.replica-timeout-ms 0");
  const replica = await startReplica(primary, "lock.replica-timeout-ms 0");
  await primary.admin.acl("SETUSER", "default", "-replicaof", "-slaveof");
  const { port, admin } = await startSentinel(primary.port);
  const users = [];
  for (const name of [...IOREDIS, "redis"]) {
    const locks = await openLocks(t, name, { topology, port, failoverDetector: true });
    const hold = await locks.acquire(name, { leaseMs: 600_000 });
    users.push({ name, locks, hold, waiting: locks.acquire(name) });
    await untilWaiters(primary, name, 1);
    await until("the replica has the hold", () => replica.admin.exists(name));
  }
  await until("the clients have subscribed", async () => (await admin.client("LIST")).match(/ sub=1 /g)?.length === 3);
  await until("it fails over", () => admin.call("SENTINEL", "FAILOVER", "locks").catch(() => false));
  for (const { name, locks, hold, waiting } of users) {
    await untilWaiters(replica, name, 1);
    await hold.release();
    await (await waiting).release();
    assert.equal(await locks.request("new", () => replica.admin.exists("new")), 1);
  }
  assert.equal((await primary.admin.role())[0], "master");
});

test("the first request finds Sentinels that only the client has discovered", async (t) => {
  const primary = await startServer();
  const [seed] = await Promise.all([startSentinel(primary.port), startSentinel(primary.port)]);
  await until("the seed is linked to the other", async () => {
    const [other] = await seed.admin.call("SENTINEL", "SENTINELS", "locks");
    return other?.[other.indexOf("flags") + 1] === "sentinel";
  });
  const users = await Promise.all([...IOREDIS, "redis"].map((name) => open(t, name, { topology, port: seed.port })));
  await Promise.all(users.map(({ client }) => client.ping()));
  seed.child.kill("SIGKILL");
  await seed.exited;
  for (const { locks } of users) assert.equal(await locks.request("k", { waitMs: 20_000 }, () => "ran"), "ran");
});

test("the first request can be made inside node-redis's use(), and can wait there", async (t) => {
  const { client } = await open(t, "redis", { topology, port: (await startSentinel(server.port)).port });
  const free = await occupy(server, "k");
  await client.use(async () => {
    const locks = new Locks(client);
    const request = locks.request("k", { waitMs: 20_000 }, () => "ran");
    await untilWaiters(server, "k", 1);
    await free();
    assert.equal(await request, "ran");
    await locks.close();
  });
});

test("a wrong or missing Sentinel password is named, and not tried for ever", async (t) => {
  const { port, admin } = await startSentinel(server.port);
  await admin.acl("SETUSER", "default", ">secret");
  for (const name of IOREDIS) {
    for (const sentinelPassword of ["hunter2", undefined]) {
      const locks = await openLocks(t, name, { topology, port, sentinelPassword, lazyConnect: true });
      await assert.rejects(locks.request("k", unreachable), {
        name: "LockError",
        message: /(WRONGPASS|NOAUTH).*Sentinel/,
      });
    }
    const locks = await openLocks(t, name, { topology, port, sentinelPassword: "secret" });
    assert.equal(await locks.request("k", () => "ran"), "ran");
  }
});
