// The driver of tests/conformance/README.md. Its argument is the package of the Redis client.

import { createInterface } from "node:readline";
import { runningTimers } from "./census.mjs";
import { opener } from "./clients.mjs";

const { Locks, LockTimeoutError } = await import("redis-lock-client");
const { Owners, toOptions, write, writeFailure } = await import("./owner.mjs");
const [, , clientPackage] = process.argv;
const openClient = await opener(clientPackage);
let user;
let locks;
let owners;

const operations = {
  async open(message) {
    await operations.disconnect();
    user = await openClient(message);
    const { lease_ms, timeout_ms, replicas, label, prefix } = message;
    const options = { leaseMs: lease_ms, commandTimeoutMs: timeout_ms, replicas, label, prefix };
    locks = new Locks(message.wrong_client ? user.wrongClient() : user.client, options);
    owners = new Owners(locks);
  },
  async cancel({ request }) {
    owners.cancel(request);
  },
  async census() {
    return { running: runningTimers() };
  },
  async is_locked({ key }) {
    return { locked: await locks.isLocked(key) };
  },
  async collect() {
    globalThis.gc();
  },
  async burst({ keys, wait_ms }) {
    const work = (hold) => {
      if (!hold) throw new LockTimeoutError("not available");
    };
    const requests = keys.map((key) => locks.request(key, toOptions({ wait_ms }), work));
    await Promise.allSettled(requests);
    await Promise.all(requests);
  },
  async shutdown() {
    await locks.close();
  },
  async close() {
    owners?.end();
    await locks?.close();
    await user.client.ping();
  },
  async disconnect() {
    const leaving = user;
    user = undefined;
    await leaving?.disconnect();
  },
};

write({
  lacks: {
    reentry: "as in the Web Locks API, a nested request is another owner",
    redlock: "the library has no Redlock",
    throw_on_loss: "Node calls the listeners of an AbortSignal, and treats what they throw as an uncaught exception",
    ...(!clientPackage.startsWith("redis") && { password_file: "ioredis has no credentials provider" }),
  },
});

createInterface({ input: process.stdin })
  .on("line", (line) => {
    const message = JSON.parse(line);
    if (message.owner !== undefined) return owners.post(message);
    operations[message.op](message).then(
      (reply) => write({ id: message.id, ...reply }),
      (error) => writeFailure(message.id, error),
    );
  })
  .on("close", operations.disconnect);
