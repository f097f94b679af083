// What is Node's own in a request: its arguments, its nesting, and closing.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { after, test } from "node:test";
import { createClient, createClientPool, createCluster } from "redis";
import { createSentinel as createOldSentinel } from "redis-5";
import { DeadlockError, Locks } from "redis-lock-client";
import { openLocks } from "./support/clients.mjs";
import { occupy, unreachable, untilWaiters } from "./support/locks.mjs";
import { host, startServer, stopServers } from "./support/servers.mjs";

const server = await startServer();
const url = `redis://${host}:${server.port}`;
const open = (t, options) => openLocks(t, "ioredis", { port: server.port }, options);
after(stopServers);

test("a request settles as its callback does, after the release", async (t) => {
  const locks = await open(t);
  assert.equal(await locks.request("k", () => 7), 7);
  const error = new Error("the work failed");
  const fail = () => {
    throw error;
  };
  await assert.rejects(locks.request("k", fail), error);
  assert.equal(await server.admin.exists("k"), 0);
});

test("asking again for a held lock is a deadlock, unless the request is detached", async (t) => {
  const locks = await open(t);
  let later;
  await locks.request("k", async () => {
    await assert.rejects(locks.request("k", unreachable), DeadlockError);
    later = locks.request("k", { detached: true }, () => "ran");
    await untilWaiters(server, "k", 1);
  });
  assert.equal(await later, "ran");
});

test("a cycle is a deadlock even if the wait is short, and leaves no place", async (t) => {
  const locks = await open(t);
  await locks.request("k", async () => {
    await assert.rejects(locks.request("k", { waitMs: 500 }, unreachable), DeadlockError);
    await untilWaiters(server, "k", 0);
  });
});

test("a request from a socket that was opened under the lock runs after the holder", async (t) => {
  const locks = await open(t);
  const order = [];
  let second;
  await locks.request("k", async () => {
    // A driver that connects on first use calls back in this request's async context from then on.
    const socket = connect(server.port, host).end("PING\r\n");
    socket.once("data", () => {
      second = locks.request("k", () => order.push("second"));
    });
    await once(socket, "data");
    await Promise.race([second, untilWaiters(server, "k", 1)]);
    order.push("first");
  });
  await second;
  assert.deepEqual(order, ["first", "second"]);
});

test("a wait can be longer than a timer can", async (t) => {
  const locks = await open(t);
  const free = await occupy(server, "long");
  const request = locks.request("long", { waitMs: Number.MAX_SAFE_INTEGER }, () => "ran");
  await untilWaiters(server, "long", 1);
  await free();
  assert.equal(await request, "ran");
});

test("a guarded call under a shared hold is a mistake, not a loss", async (t) => {
  const locks = await open(t);
  await locks.request("k", async (hold) => {
    await hold.downgrade();
    await assert.rejects(hold.call("SET", "x", 1), { name: "LockError", message: /needs an exclusive hold/ });
  });
});

test("close rejects waits and later requests, and lets a running callback finish", async (t) => {
  const locks = await open(t);
  await occupy(server, "busy");
  const waiting = assert.rejects(locks.request("busy", unreachable), /Locks is closed/);
  await untilWaiters(server, "busy", 1);
  const count = await locks.request("k", async (hold) => {
    await locks.close();
    return hold.call("INCR", "count");
  });
  assert.equal(count, 1);
  await waiting;
  await assert.rejects(locks.request("k", unreachable), /Locks is closed/);
  await locks.close();
  assert.equal(await server.admin.exists("k"), 0);
});

test("a bad argument of a request is named", async (t) => {
  const locks = await open(t);
  const mistakes = [
    [{ timeout: 5 }, /no option "timeout"/],
    [{ steal: true }, /no option "steal"/],
    [{ mode: "read" }, /mode must be/],
    [{ signal: new AbortController() }, /signal must be an AbortSignal/],
    [{ ifAvailable: "false" }, /ifAvailable must be/],
    [{ permits: 3 }, /permits must be/],
    [{ permits: { take: 3, of: 2 } }, /permits.of must be/],
    [{ permits: { of: 2 }, mode: "exclusive" }, /Only one of/],
    [{ limit: 0 }, /limit must be/],
    ...[-1, NaN, "5", null].map((waitMs) => [{ waitMs }, /waitMs must be/]),
    ...["leaseMs", "minHoldMs", "maxHoldMs"].flatMap((option) =>
      [0, -1, NaN, Infinity, "5", null].map((value) => [{ [option]: value }, new RegExp(`${option} must be`)]),
    ),
    [5000, /options must be/],
  ];
  for (const [options, message] of mistakes) {
    await assert.rejects(locks.request("k", options, unreachable), { name: "TypeError", message });
  }
  for (const names of [undefined, 42, ["a", 42], Array(1), []]) {
    await assert.rejects(locks.request(names, unreachable), { name: "TypeError", message: /name must be/ });
  }
  await assert.rejects(locks.request("k", {}), { name: "TypeError", message: /the function to run/ });
});

test("a generator, whose work would run after the release, is refused", async (t) => {
  const locks = await open(t);
  function* plain() {}
  async function* asynchronous() {}
  for (const work of [plain, asynchronous, plain.bind(null)]) {
    await assert.rejects(locks.request("k", work), { name: "TypeError", message: /after the release/ });
  }
  assert.equal(await locks.isLocked("k"), false);
});

test("a bad client or setting is named", async () => {
  const client = createClient({ url });
  for (const wrong of [undefined, url, {}, client.multi(), server.admin.pipeline(), createClientPool({ url })]) {
    assert.throws(() => new Locks(wrong), /needs a client of ioredis or node-redis/);
  }
  assert.throws(() => new Locks(Promise.resolve(client)), /await it first/);
  assert.throws(() => new Locks(client, { prefix: 4 }), /prefix must be/);
  assert.throws(() => new Locks(client, { label: "x".repeat(65) }), /label must be/);
  assert.throws(() => new Locks(client, { lease: 5 }), /no option "lease"/);
  const oldSentinel = createOldSentinel({ name: "locks", sentinelRootNodes: [{ host, port: server.port }] });
  assert.throws(() => new Locks(oldSentinel), /needs node-redis 6/);
  const locks = new Locks(createCluster({ rootNodes: [{ url }] }));
  await assert.rejects(locks.request("k", unreachable), /call its connect\(\) first/);
});
