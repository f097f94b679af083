// The newest and the oldest supported version of each Redis client, behind one way to open them.

import { describe } from "node:test";
import { Locks } from "redis-lock-client";
import { host } from "./servers.mjs";

function ioredis({ Cluster, Redis }, { topology, port, ca, database, ...options }) {
  const tls = ca === undefined ? undefined : { ca };
  const open = {
    single: () => new Redis({ host, port, tls, db: database, ...options }),
    cluster: () =>
      new Cluster([{ host, port }], { redisOptions: { tls, ...options }, lazyConnect: options.lazyConnect }),
    sentinel: () => {
      const secure = tls && { tls, sentinelTLS: tls, enableTLSForSentinelMode: true };
      return new Redis({ sentinels: [{ host, port }], name: "locks", db: database, ...secure, ...options });
    },
  };
  const client = open[topology]().on("error", () => {});
  return { client, disconnect: () => client.disconnect() };
}

async function nodeRedis(redis, { topology, port, ca, keyPrefix, ...options }) {
  const socket = ca === undefined ? {} : { tls: true, ca };
  const node = { ...options, socket };
  const open = {
    single: () => redis.createClient({ ...options, keyPrefix, socket: { host, port, ...socket } }),
    cluster: () => redis.createCluster({ rootNodes: [{ socket: { host, port } }], defaults: node, keyPrefix }),
    sentinel: () => {
      const nodes = { nodeClientOptions: node, sentinelClientOptions: { socket } };
      return redis.createSentinel({ name: "locks", sentinelRootNodes: [{ host, port }], ...nodes, keyPrefix });
    },
  };
  const client = open[topology]().on("error", () => {});
  // A single one serves without being connected.
  if (topology !== "single") await client.connect();
  return { client, disconnect: () => client.isOpen && client.destroy() };
}

/** Returns a client and a `Locks` on it, which are closed when the test ends. */
export async function open(t, name, clientOptions, locksOptions) {
  const { default: exports } = await import(name);
  const connect = isNodeRedis(name) ? nodeRedis : ioredis;
  const { client, disconnect } = await connect(exports, { topology: "single", ...clientOptions });
  let locks;
  t.after(async () => {
    await locks?.close();
    await disconnect();
  });
  locks = new Locks(client, locksOptions);
  return { client, locks };
}

export async function openLocks(...args) {
  return (await open(...args)).locks;
}

export const IOREDIS = ["ioredis", "ioredis-5", "iovalkey"];
export const NODE_REDIS = ["redis", "redis-5"];
export const isNodeRedis = (name) => NODE_REDIS.includes(name);

/** The entries of `ports` whose topology this client can use. */
export function topologiesOf(name, ports) {
  return Object.entries(ports).filter(([topology]) => name !== "redis-5" || topology !== "sentinel");
}

export function forEachClient(define) {
  for (const name of [...IOREDIS, ...NODE_REDIS]) describe(name, () => define(name));
}
