// What the library does to the process around it.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { forEachClient } from "./support/clients.mjs";
import { occupy } from "./support/locks.mjs";
import { runProgram } from "./support/program.mjs";
import { host, startServer, stopServers } from "./support/servers.mjs";

const server = await startServer();
after(stopServers);

/** The client is never connected, so that any socket, event or rejection is the library's. */
function prelude(name, { port }, options = {}) {
  const client = name.startsWith("ioredis")
    ? `new redis.Redis({ host: "${host}", port: ${port}, lazyConnect: true })`
    : `redis.createClient({ url: "redis://${host}:${port}" })`;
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
