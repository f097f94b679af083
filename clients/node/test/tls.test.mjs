import assert from "node:assert/strict";
import { after, test } from "node:test";
import { forEachClient, IOREDIS, openLocks, topologiesOf } from "./support/clients.mjs";
import { unreachable } from "./support/locks.mjs";
import {
  freePort,
  makeCertificate,
  startCluster,
  startSentinel,
  startServer,
  stopServers,
} from "./support/servers.mjs";

const { ca, config } = makeCertificate();
const ports = { single: await freePort(), sentinel: await freePort(), cluster: await freePort() };
const clusterPorts = [ports.cluster, await freePort()];
after(stopServers);
await startServer(`${config}tls-port ${ports.single}`);
const mutualPort = await freePort();
await startServer(`${config}tls-auth-clients yes\ntls-port ${mutualPort}`);
await startSentinel(ports.single, `${config}tls-port ${ports.sentinel}\ntls-replication yes`);
// The bus stays plain, and the nodes name their TLS ports.
await startCluster((index) => {
  const port = clusterPorts[index];
  return `${config}tls-port ${port}\ncluster-announce-port ${port}\ncluster-announce-tls-port ${port}`;
});

forEachClient((name) => {
  for (const [topology, port] of topologiesOf(name, ports)) {
    test(`locks change hands over TLS, on ${topology}`, async (t) => {
      const locks = await openLocks(t, name, { topology, port, ca });
      // In a Cluster they are on different nodes.
      for (const key of ["a", "b"]) {
        const requests = Array.from({ length: 5 }, () => locks.request(key, { waitMs: 20_000 }, (hold) => hold.fence));
        assert.equal(new Set(await Promise.all(requests)).size, 5);
      }
    });
  }

  test("a missing client certificate is named, and not tried for ever", async (t) => {
    const locks = await openLocks(t, name, { port: mutualPort, ca, lazyConnect: true });
    await assert.rejects(locks.request("k", unreachable), { name: "LockError", message: /certificate required/ });
  });

  // node-redis's Cluster client would not connect.
  for (const topology of IOREDIS.includes(name) ? ["single", "cluster"] : ["single"]) {
    test(`a certificate that is not trusted is named, and not tried for ever, on ${topology}`, async (t) => {
      const locks = await openLocks(t, name, { topology, port: ports[topology], ca: [], lazyConnect: true });
      await assert.rejects(locks.request("k", unreachable), { name: "LockError", message: /self.signed certificate/ });
    });
  }
});
