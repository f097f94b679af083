// The library's connections: their credentials, their idle time, and their end.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { forEachClient, isNodeRedis, NODE_REDIS, open, openLocks, topologiesOf } from "./support/clients.mjs";
import { occupy, unreachable, untilWaiters } from "./support/locks.mjs";
import { startProxy } from "./support/proxy.mjs";
import { startCluster, startSentinel, startServer, stopServers, until } from "./support/servers.mjs";

const [server, nodes] = await Promise.all([startServer(), startCluster()]);
const ports = { single: server.port, sentinel: (await startSentinel(server.port)).port, cluster: nodes[0].port };
const login = { username: "user", password: "secret" };
for (const { admin } of [server, ...nodes]) await admin.acl("SETUSER", "user", "on", ">secret", "~*", "&*", "+@all");
after(stopServers);

const providers = {
  async: (credentials) => ({ type: "async-credentials-provider", credentials }),
  streaming: (credentials) => ({
    type: "streaming-credentials-provider",
    subscribe: async () => [await credentials(), { dispose() {} }],
    onReAuthenticationError: assert.ifError,
  }),
};

for (const name of NODE_REDIS) {
  for (const [topology, port] of topologiesOf(name, ports)) {
    for (const [kind, provider] of Object.entries(providers)) {
      test(`a ${kind} credentials provider that fails is asked again, on ${name} and ${topology}`, async (t) => {
        let failures = 0;
        // Its error looks like a server's.
        const credentials = async () => (failures-- > 0 ? Promise.reject(new Error("STS is unavailable")) : login);
        const locks = await openLocks(t, name, { topology, port, credentialsProvider: provider(credentials) });
        failures = 3;
        assert.equal(await locks.request("k", () => failures < 0), true);
      });
    }
  }

  test(`pingInterval keeps the connections through a proxy that forgets idle ones, on ${name}`, async (t) => {
    const { port, connections } = await startProxy(t, server);
    const { client, locks } = await open(t, name, { port, pingInterval: 10 });
    await client.connect();
    await Promise.all([1, 2].map(() => locks.request("k", () => {})));
    await until("the client has been idle for long", () => connections[0].pings > 20);
    for (const connection of connections) if (connection.pings === 0) connection.forget();
    assert.equal(await locks.request("k", { ifAvailable: true }, (hold) => hold.valid), true);
    assert.ok(connections[1].pings > 0);
  });
}

test("connections that have been idle for a minute are closed, before a proxy can forget them", async (t) => {
  const locks = await openLocks(t, "ioredis", { port: server.port, connectionName: "idle", lazyConnect: true });
  await locks.request("k", () => {});
  const now = performance.now.bind(performance);
  const clock = t.mock.method(performance, "now", () => now() + 60_000);
  await until("it is closed", async () => !(await server.admin.client("LIST")).includes("name=idle"));
  clock.mock.restore();
  assert.equal(await locks.request("k", { ifAvailable: true }, (hold) => hold.valid), true);
});

forEachClient((name) => {
  test("a closed client ends waits and refuses requests, but a hold works on", async (t) => {
    const { client, locks } = await open(t, name, { port: server.port });
    await (isNodeRedis(name) ? client.connect() : client.ping());
    const hold = await locks.acquire(name);
    const waiting = assert.rejects(locks.acquire(name), { name: "LockError", message: /client is closed/ });
    await untilWaiters(server, name, 1);
    await client.quit();
    await waiting;
    await assert.rejects(locks.request("k", unreachable), /client is closed/);
    await untilWaiters(server, name, 0);
    await hold.release();
    assert.equal(await server.admin.exists(name), 0);
  });

  test("a user who may not poll is told, and leaves no place", async (t) => {
    await server.admin.acl("SETUSER", "old", "on", ">secret", "~*", "+@all", "-lock.poll");
    const locks = await openLocks(t, name, { port: server.port, username: "old", password: "secret" });
    const free = await occupy(server, "k");
    await assert.rejects(locks.request("k", unreachable), { name: "LockError", message: /NOPERM.*lock\.poll/i });
    await free();
    assert.equal(await server.admin.exists("k"), 0);
  });
});
