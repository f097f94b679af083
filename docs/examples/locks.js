// A reentrant lock for ioredis. Run it to handle each line of input under a lock.
"use strict";

const { randomUUID } = require("node:crypto");
const { createInterface } = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { Pipeline, Redis } = require("ioredis");

const POLL_MS = 50;
// Outlasts a late poll or a reconnection. A waiter that dies can idle the lock this long.
const KEEPPLACE_MS = 2000;

/** The hold has ended, and someone else may have had the lock since. */
class LockLostError extends Error {}

/** One owner of one lock. Concurrent tasks share the client, but never a Lock. */
class Lock {
  token = "";
  fence = 0;
  depth = 0;
  /** Levels of lost holds that have not been released yet. */
  #lost = 0;

  /**
   * @param {import("ioredis").Redis | import("ioredis").Cluster} client
   * @param {string} key The whole name: ioredis does not add its keyPrefix.
   * @param {number} ttlMs
   */
  constructor(client, key, ttlMs) {
    // It would answer a command with itself, and send it later or never.
    if (client instanceof Pipeline) throw new TypeError("Lock needs a client, not a pipeline");
    if (typeof client.call !== "function") throw new TypeError("Lock needs a client of ioredis");
    this.client = client;
    this.key = key;
    this.ttlMs = ttlMs;
  }

  /** @returns {Promise<boolean>} */
  async acquire(waitMs = 0) {
    if (this.depth > 0) {
      await this.#call("LOCK.ACQUIRE", this.ttlMs, "DEPTH", this.depth + 1);
      this.depth += 1;
      return true;
    }

    this.token = randomUUID();
    let fence = null;
    try {
      fence = await this.#poll(waitMs);
    } finally {
      // Gives up the place, and any grant whose reply never came. If this fails too, both run out by themselves.
      if (fence === null) await this.#call("LOCK.CANCEL").catch(() => {});
    }
    if (fence === null) return false;
    this.fence = fence;
    this.depth = 1;
    return true;
  }

  /** @returns {Promise<void>} */
  async renew() {
    this.#requireHold();
    await this.#call("LOCK.RENEW", this.ttlMs, "FENCE", this.fence);
  }

  /** @returns {Promise<void>} */
  async release() {
    if (this.depth === 0 && this.#lost > 0) {
      this.#lost -= 1;
      throw new LockLostError(`lost ${this.key}`);
    }
    this.#requireHold();
    // Counted first, so that the next release makes up for one that fails.
    this.depth -= 1;
    await this.#call("LOCK.RELEASE", "DEPTH", this.depth, "FENCE", this.fence);
  }

  /**
   * @template T
   * @param {number} waitMs
   * @param {(fence: number) => Promise<T>} work
   * @returns {Promise<T>}
   */
  async hold(waitMs, work) {
    if (!(await this.acquire(waitMs))) throw new Error(`${this.key} is busy`);
    let result;
    try {
      result = await work(this.fence);
    } catch (error) {
      await this.release().catch((failure) => process.emitWarning(`The release failed too: ${failure.message}`));
      throw error;
    }
    await this.release();
    return result;
  }

  /**
   * BLOCK would stall every command on the client's one socket, the holder's RELEASE included.
   * @param {number} waitMs
   * @returns {Promise<number | null>}
   */
  async #poll(waitMs) {
    const deadline = performance.now() + waitMs;
    for (;;) {
      const fence = await this.#call("LOCK.ACQUIRE", this.ttlMs, "DEPTH", 1, "KEEPPLACE", KEEPPLACE_MS);
      const leftMs = deadline - performance.now();
      if (fence !== null || leftMs <= 0) return fence;
      await sleep(Math.min(leftMs, POLL_MS));
    }
  }

  #requireHold() {
    if (this.depth === 0 && this.#lost > 0) throw new LockLostError(`lost ${this.key}`);
    if (this.depth === 0) throw new Error(`${this.key} was not acquired`);
  }

  /**
   * @param {string} command
   * @param {...(string | number)} args
   * @returns {Promise<number | null>}
   */
  async #call(command, ...args) {
    let reply;
    try {
      reply = await this.client.call(command, this.key, this.token, ...args);
    } catch (error) {
      if (!error.message.startsWith("NOTHELD")) throw error;
      this.#lost += this.depth;
      this.depth = 0;
      throw new LockLostError(`lost ${this.key}: ${error.message}`, { cause: error });
    }
    // The option stringNumbers makes text of an integer.
    if (reply === null || /^\d+$/.test(reply)) return reply;
    throw new TypeError(`${command} gave ${reply}, not an integer: is a MULTI open?`);
  }
}

async function main() {
  const client = new Redis({ host: "127.0.0.1", port: Number(process.env.REDIS_PORT ?? 6400) });
  const lock = new Lock(client, "report", 30_000);
  try {
    await lock.hold(10_000, async (fence) => {
      for await (const line of createInterface({ input: process.stdin })) {
        await lock.renew();
        console.log(`${line}: done under fence ${fence}`);
      }
    });
  } catch (error) {
    console.error(error.message);
    process.exitCode = 1;
  } finally {
    client.disconnect();
    process.stdin.destroy();
  }
}

module.exports = { Lock, LockLostError };
if (require.main === module) void main();
