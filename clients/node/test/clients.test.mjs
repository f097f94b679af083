// The library follows the settings of the user's client.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { forEachClient, isNodeRedis, openLocks, topologiesOf } from "./support/clients.mjs";
import { occupy, unreachable, untilWaiters } from "./support/locks.mjs";
import { startCluster, startSentinel, startServer, stopServers, until } from "./support/servers.mjs";

const [server, nodes] = await Promise.all([startServer(), startCluster()]);
const ports = { single: server.port, sentinel: (await startSentinel(server.port)).port, cluster: nodes[0].port };
after(stopServers);

test("a request does not keep a later lock while an earlier one's node is away", async (t) => {
  const locks = await openLocks(t, "ioredis", { topology: "cluster", port: ports.cluster }, { commandTimeoutMs: 500 });
  const [ofB, ofA] = nodes.map(({ admin }) => admin);
  await locks.request(["{a}", "{b}"], () => {});
  await ofB.config("RESETSTAT");
  await ofA.client("PAUSE", 60_000, "WRITE");
  const request = locks.request(["{a}", "{b}"], () => "ran");
  try {
    await until("{b} is given back", async () => /lock\.(release|cancel)/i.test(await ofB.info("commandstats")));
  } finally {
    await ofA.client("UNPAUSE");
  }
  assert.equal(await request, "ran");
});

test("prefix goes between the client's keyPrefix and the name, and not before guarded keys", async (t) => {
  const locks = await openLocks(t, "ioredis", { port: server.port, keyPrefix: "app:" }, { prefix: "lock:" });
  await locks.request("k", async (hold) => {
    assert.equal(await server.admin.call("LOCK.HELD", "app:lock:k", hold.token), 1);
    assert.equal(await locks.isLocked("k"), true);
    await hold.call("SET", "data", "written");
  });
  assert.equal(await server.admin.getdel("app:data"), "written");
});

forEachClient((name) => {
  // node-redis has had keyPrefix since version 6.
  for (const [topology, port] of name === "redis-5" ? [] : Object.entries(ports)) {
    test(`keyPrefix goes before names and guarded keys, on ${topology}`, async (t) => {
      const locks = await openLocks(t, name, { topology, port, keyPrefix: "app:" });
      // The tag's slot is 3300.
      const primary = topology === "cluster" ? nodes[0] : server;
      const free = await occupy(primary, "app:{b}");
      const request = locks.request("{b}", async (hold) => {
        assert.equal(hold.name, "{b}");
        assert.equal(await primary.admin.call("LOCK.HELD", "app:{b}", hold.token), 1);
        await hold.call("SET", "{b}:token", hold.token);
        return hold.token;
      });
      await untilWaiters(primary, "app:{b}", 1);
      await free();
      assert.equal(await request, await primary.admin.get("app:{b}:token"));
    });
  }

  test("in a Cluster, each call goes straight to its key's node", async (t) => {
    const locks = await openLocks(t, name, { topology: "cluster", port: ports.cluster, keyPrefix: "app:" });
    for (const { admin } of nodes) await admin.config("RESETSTAT");
    const shapes = (n) => [`${n}`, `ключ🔒${n}`, `{${n}}x`, `{}${n}`, `}{${n}`, `{{${n}}}`, `{a${n}}{b}`, `\ud800${n}`];
    const names = Array.from({ length: 20 }, (_, n) => shapes(n)).flat();
    await Promise.all(names.map((key) => locks.request(key, () => {})));
    for (const { admin } of nodes) {
      assert.doesNotMatch(await admin.info("errorstats"), /MOVED/);
      assert.match(await admin.info("commandstats"), /lock\.acquire/i);
    }
  });

  for (const [topology, port] of topologiesOf(name, { single: ports.single, sentinel: ports.sentinel })) {
    test(`it locks in the client's database, on ${topology}`, async (t) => {
      const locks = await openLocks(t, name, { topology, port, database: 3 });
      await locks.request("k", async () => assert.match(await server.admin.info("keyspace"), /db3:keys=1/));
    });
  }

  test("a client that is not a Cluster client is named", async (t) => {
    const locks = await openLocks(t, name, { port: ports.cluster });
    await assert.rejects(locks.request("{a}", unreachable), { name: "LockError", message: /needs a Cluster client/ });
  });

  test("a database that does not exist is an error, not database 0", async (t) => {
    const locks = await openLocks(t, name, { port: server.port, database: 99 });
    await assert.rejects(locks.request("k", unreachable), { name: "LockError", message: /DB index/ });
    assert.equal(await server.admin.exists("k"), 0);
  });

  test("options that reshape replies do not reach a fence", async (t) => {
    const { RESP_TYPES } = await import("redis");
    const options = !isNodeRedis(name)
      ? { stringNumbers: true, enableAutoPipelining: true, enableOfflineQueue: false }
      : { RESP: 3, commandOptions: { typeMapping: { [RESP_TYPES.NUMBER]: String } } };
    const locks = await openLocks(t, name, { port: server.port, ...options });
    assert.ok(Number.isSafeInteger(await locks.request("k", (hold) => hold.fence)));
  });

  test("a guarded call passes bytes and numbers", async (t) => {
    const locks = await openLocks(t, name, { port: server.port });
    await locks.request("k", (hold) => hold.call("SET", "bytes", Uint8Array.of(0, 255), "EX", 600));
    assert.deepEqual(await server.admin.getdelBuffer("bytes"), Buffer.of(0, 255));
  });
});
