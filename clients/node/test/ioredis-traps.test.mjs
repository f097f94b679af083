// What docs/clients.md says of sending the module's commands through ioredis by hand.

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { open } from "./support/clients.mjs";
import { startProxy } from "./support/proxy.mjs";
import { startCluster, startServer, stopServers, until } from "./support/servers.mjs";

const [server, nodes] = await Promise.all([startServer(), startCluster()]);
const { admin, port } = server;
after(stopServers);

for (const name of ["ioredis", "ioredis-5"]) {
  describe(name, () => {
    test("BLOCK holds up the RELEASE that would end it", async (t) => {
      const { client } = await open(t, name, { port });
      await client.call("LOCK.ACQUIRE", "block", "a", 600_000);
      const waiting = client.call("LOCK.ACQUIRE", "block", "b", 600_000, "BLOCK", 100);
      const release = client.call("LOCK.RELEASE", "block", "a");
      assert.deepEqual([await waiting, await release], [null, 0]);
    });

    test("a command that had no reply is resent, and without DEPTH it counts twice", async (t) => {
      const proxy = await startProxy(t, server);
      const { client } = await open(t, name, { port: proxy.port });
      await client.ping();
      proxy.connections[0].dropReplies();
      const acquired = client.call("LOCK.ACQUIRE", name, "a", 600_000);
      await until("it has run", () => admin.exists(name));
      proxy.connections[0].close();
      await acquired;
      assert.equal(await admin.call("LOCK.HELD", name, "a"), 2);
      assert.equal(client.options.commandTimeout, undefined);
    });

    test("keyPrefix is not added to a lock's name", async (t) => {
      const { client } = await open(t, name, { port, keyPrefix: "app:" });
      await client.call("LOCK.ACQUIRE", "bare", "a", 600_000);
      assert.deepEqual([await admin.del("app:bare"), await admin.del("bare")], [0, 1]);
    });

    test("Cluster finds a lock's node by following MOVED", async (t) => {
      const { client } = await open(t, name, { topology: "cluster", port: nodes[0].port });
      const [other] = nodes;
      await other.admin.config("RESETSTAT");
      await until("a command goes to the wrong node", async () => {
        assert.equal(await client.call("LOCK.HELD", "{a}", "a"), 0);
        return (await other.admin.info("errorstats")).includes("MOVED");
      });
    });

    test("Cluster retries TRYAGAIN, and ends in an error of its own", async (t) => {
      const { client } = await open(t, name, { topology: "cluster", port: nodes[0].port });
      const unconfirmed = client.eval("return redis.error_reply('TRYAGAIN later')", 1, "{a}");
      await assert.rejects(unconfirmed, /Too many Cluster redirections/);
    });
  });
}
