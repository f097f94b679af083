// Ways to take a lock. Each resolves to a function per task, which runs some work under a lock.

import { randomUUID } from "node:crypto";

const LEASE_MS = 30_000;

const connect = {
  async ioredis(url) {
    const { Redis } = await import("ioredis");
    const client = new Redis(url, { lazyConnect: true });
    await client.connect();
    return { client, send: (...command) => client.call(...command) };
  },
  async "node-redis"(url) {
    const { createClient } = await import("redis");
    const client = await createClient({ url }).connect();
    return { client, send: (...command) => client.sendCommand(command) };
  },
};

export const contestants = {
  async library({ url, tasks, client }) {
    const { Locks } = await import("redis-lock-client");
    const locks = new Locks((await connect[client](url)).client);
    return Array(tasks).fill((key, work) => locks.request(key, work));
  },

  /** A connection per task, and no renewal. */
  async raw({ url, tasks, client }) {
    const connections = await Promise.all(Array.from({ length: tasks }, () => connect[client](url)));
    return connections.map(({ send }) => async (key, work) => {
      const token = randomUUID();
      await send("LOCK.ACQUIRE", key, token, `${LEASE_MS}`, "BLOCK", "0");
      await work();
      await send("LOCK.RELEASE", key, token);
    });
  },

  /** By `acquire` and `release`, which is its cheaper way: `using` also renews. */
  async redlock({ url, tasks, retryDelay }) {
    const { default: Redlock, ExecutionError } = await import("redlock");
    const settings = retryDelay ? { retryDelay, retryJitter: retryDelay / 2, retryCount: -1 } : {};
    const redlock = new Redlock([(await connect.ioredis(url)).client], settings);
    // As it ships it gives up after ten retries. The task asks again, and its wait goes on.
    const acquire = (key) =>
      redlock.acquire([key], LEASE_MS).catch((error) => {
        if (error instanceof ExecutionError) return acquire(key);
        throw error;
      });
    return Array(tasks).fill(async (key, work) => {
      const lock = await acquire(key);
      await work();
      await lock.release();
    });
  },
};
