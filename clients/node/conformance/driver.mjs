// The driver of tests/conformance/README.md. Its argument is the package of the Redis client.

import { createInterface } from "node:readline";
import { Locks } from "redis-lock-client";
import { runningTimers } from "./census.mjs";
import { opener } from "./clients.mjs";
import { Owners, write, writeFailure } from "./owner.mjs";

const openClient = await opener(process.argv[2]);
let user;
let locks;
let owners;

const operations = {
  async open(message) {
    await operations.disconnect();
    user = await openClient(message);
    const { lease_ms, timeout_ms, replicas, label } = message;
    const options = { leaseMs: lease_ms, commandTimeoutMs: timeout_ms, replicas, label };
    locks = new Locks(message.wrong_client ? user.wrongClient() : user.client, options);
    owners = new Owners(locks);
  },
  async cancel({ request }) {
    owners.cancel(request);
  },
  async census() {
    return { running: runningTimers() };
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
