// What the library does to the process around it.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { forEachClient, IOREDIS, isNodeRedis } from "./support/clients.mjs";
import { occupy } from "./support/locks.mjs";
import { runProgram } from "./support/program.mjs";
import { host, startCluster, startSentinel, startServer, stopServers } from "./support/servers.mjs";

const server = await startServer();
const [sentinel, [node]] = await Promise.all([startSentinel(server.port), startCluster()]);
after(stopServers);

/** The client is never connected, so that any socket, event or rejection is the library's. */
function prelude(name, { port }, options = {}) {
  const client = !isNodeRedis(name)
    ? `new redis.Redis({ host: "${host}", port: ${port}, lazyConnect: true })`
    : `redis.createClient({ url: "redis://${host}:${port}", pingInterval: 100 })`;
  return `
    import redis from "${name}";
    import { Locks } from "redis-lock-client";
    const locks = new Locks(${client}, ${JSON.stringify(options)});`;
}

test("import and require give the same classes, and load no Redis client", async () => {
  const source = `
    const required = require("redis-lock-client");
    import("redis-lock-client").then((imported) => {
      console.log(Object.keys(required).filter((name) => imported[name] === required[name]).sort().join(" "));
      console.log(Object.keys(require.cache).filter((path) => !path.includes("/dist/") || path.includes("node_modules")));
    });`;
  const names = "DeadlockError LockError LockLostError LockTimeoutError LockUnavailableError Locks";
  assert.equal(await runProgram(source, "commonjs"), `${names}\n[]\n`);
});

const groups = {
  "ioredis with failoverDetector": `new Redis({ sentinels: [${addressOf(sentinel)}], name: "locks", failoverDetector: true })`,
  "ioredis's Cluster": `new Cluster([${addressOf(node)}])`,
  "node-redis's Sentinel": `await createSentinel({ sentinelRootNodes: [${addressOf(sentinel)}], name: "locks" }).connect()`,
  "node-redis's Cluster": `await createCluster({ rootNodes: [{ socket: ${addressOf(node)} }] }).connect()`,
};

function addressOf({ port }) {
  return JSON.stringify({ host, port });
}

for (const [kind, client] of Object.entries(groups)) {
  test(`closing the client lets the process end without close(), on ${kind}`, async () => {
    const source = `
      import { Cluster, Redis } from "ioredis";
      import { createCluster, createSentinel } from "redis";
      import { Locks } from "redis-lock-client";
      const client = ${client};
      const locks = new Locks(client);
      console.log(await Promise.all([1, 2, 3].map((number) => locks.request("exit", () => number))));
      await client.ping();
      await (client.quit ?? client.close).call(client);`;
    assert.equal(await runProgram(source), "[ 1, 2, 3 ]\n");
  });
}

for (const name of IOREDIS) {
  test(`locks are taken and change hands under fake timers, on ${name}`, async () => {
    const source = `
      import redis from "${name}";
      import { Locks } from "redis-lock-client";
      const client = new redis.Redis(${addressOf(server)});
      await client.ping();
      // As Jest does it: Node's own modules keep the real process object.
      const stopped = () => {};
      globalThis.process = Object.create(process, { nextTick: { value: stopped } });
      for (const timer of ["setTimeout", "setInterval", "setImmediate", "queueMicrotask"]) globalThis[timer] = stopped;
      const locks = new Locks(client);
      const requests = [1, 2, 3].map((number) => locks.request("fake", () => number));
      console.log(await Promise.all(requests));
      await locks.close();
      await client.quit();`;
    assert.equal(await runProgram(source), "[ 1, 2, 3 ]\n");
  });
}

test("a hold that can no longer be released is not renewed, and one that can is", async () => {
  const work = `
    import { once } from "node:events";
    const { signal } = await locks.acquire("forgotten");
    const { release } = await locks.acquire("kept");
    const collector = setInterval(gc, 100);
    const [warning] = await once(process, "warning");
    await once(signal, "abort");
    clearInterval(collector);
    await locks.request("forgotten", release);
    console.log(warning.message);`;
  const printed = await runProgram(prelude("ioredis", server, { leaseMs: 3000 }) + work);
  assert.equal(printed, 'The hold on "forgotten" was never released, and is no longer renewed\n');
});

forEachClient((name) => {
  test("a wait keeps the process alive, and then the library lets it end without close()", async () => {
    await occupy(server, name);
    const work = `console.log(await locks.request("${name}", { waitMs: 300, ifAvailable: true }, (hold) => hold));`;
    assert.equal(await runProgram(prelude(name, server) + work), "null\n");
  });

  test("a server that dies under holds and waits causes no unhandled rejection or error event", async () => {
    const doomed = await startServer();
    const work = `
      import { once } from "node:events";
      const outcome = (request) => request.then(() => "resolved", (error) => error.name);
      const waits = [];
      const held = await outcome(locks.request(["a", "b"], async (holds) => {
        const wait = (names) => outcome(locks.request(names, { waitMs: 1000, detached: true }, () => {}));
        for (let count = 0; count < 10; count++) waits.push(wait("a"), wait(["b", "c"]));
        await new Promise((resolve) => setTimeout(resolve, 200));
        process.kill(${doomed.child.pid}, "SIGKILL");
        waits.push(wait("a"));
        if (!holds.signal.aborted) await once(holds.signal, "abort");
      }));
      console.log(held, (await Promise.all(waits)).at(-1));
      await locks.close();`;
    const printed = await runProgram(prelude(name, doomed, { leaseMs: 1500, commandTimeoutMs: 500 }) + work);
    assert.equal(printed, "LockLostError LockUnavailableError\n");
  });
});
