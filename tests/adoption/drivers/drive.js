// Runs one call of the example per line of input, without waiting for the call before.
"use strict";

const { createInterface } = require("node:readline");
const { Cluster, Redis } = require("ioredis");
const { Lock, LockLostError } = require("../../../docs/examples/locks.js");

const host = "127.0.0.1";
const port = Number(process.env.REDIS_PORT);
const client = {
  default: () => new Redis({ host, port }),
  prefix: () => new Redis({ host, port, keyPrefix: "app:" }),
  strings: () => new Redis({ host, port, stringNumbers: true }),
  cluster: () =>
    new Cluster([{ host, port: Number(process.env.SEED_PORT) }], {
      natMap: { [`${host}:${process.env.OWNER_PORT}`]: { host, port } },
    }),
}[process.argv[2]]();
const lock = new Lock(client, "report", 300_000);

const others = {
  pipeline: () => client.pipeline(),
  transaction: () => client.multi(),
  multi: () => client.multi({ pipeline: false }).then(() => client),
  // As from a second copy of ioredis.
  foreign: () => ({ call: () => client.pipeline() }),
  "node-redis": () => ({ sendCommand() {} }),
};

const calls = {
  work: (...steps) =>
    lock.hold(0, async () => {
      if (steps.includes("lose")) await client.del("report");
      if (steps.includes("fail")) throw new Error("the work failed");
      return "ok";
    }),
  with: async (kind) => ((await new Lock(await others[kind](), "report", 300_000).acquire()) ? "ok" : "busy"),
  acquire: async (waitMs) => ((await lock.acquire(Number(waitMs))) ? "ok" : "busy"),
  renew: () => lock.renew().then(() => "ok"),
  release: () => lock.release().then(() => "ok"),
  token: async () => lock.token,
  fence: async () => lock.fence,
  ping: () => client.ping(),
};
createInterface({ input: process.stdin })
  .on("line", (line) => {
    const [name, ...args] = line.split(" ");
    calls[name](...args)
      .catch((error) => (error instanceof LockLostError ? "lost" : `failed ${error.message}`))
      .then((answer) => console.log(String(answer)));
  })
  .on("close", () => client.disconnect());
