// Measures one contestant, in a process of its own: on Node 20, the library's AsyncLocalStorage slows every promise.

import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { contestants } from "./contestants.mjs";

const trial = JSON.parse(process.argv[2]);
const { kind, locks, workMs, warmUpMs, spanMs } = trial;
const tasks = await contestants[kind](trial);
// The warm-up is counted in CPU time, which the compiler needs however busy the machine is. Its holds do no work, so
// that each contestant has made enough calls to be compiled.
const cpuMs = () => (process.cpuUsage().user + process.cpuUsage().system) / 1000;
const warmAt = cpuMs() + warmUpMs;
let isWarm = false;
let start = Infinity;
let end = Infinity;
let spanCpuMs;
const held = new Set();
let allGrants = 0;
let grants = 0;
let longestWaitMs = 0;

async function repeat(underLock, index) {
  const key = `bench:${index % locks}`;
  for (let askedAt = performance.now(); askedAt < end; askedAt = performance.now()) {
    await underLock(key, async () => {
      const grantedAt = performance.now();
      assert.ok(!held.has(key), "two holders");
      allGrants++;
      if (grantedAt >= start && grantedAt < end) grants++;
      longestWaitMs = Math.max(longestWaitMs, Math.min(grantedAt, end) - Math.max(askedAt, start));
      if (workMs === 0 || !isWarm) return;
      held.add(key);
      await sleep(workMs);
      held.delete(key);
    });
  }
}

async function time() {
  while (cpuMs() < warmAt) await sleep(20);
  isWarm = true;
  // Until every task has had a turn with work.
  await sleep((workMs * tasks.length) / locks);
  const cpuAtStart = cpuMs();
  start = performance.now();
  end = start + spanMs;
  await sleep(spanMs);
  spanCpuMs = cpuMs() - cpuAtStart;
}

await Promise.all([...tasks.map(repeat), time()]);
const result = { rate: (grants * 1000) / spanMs, cpuUs: (spanCpuMs * 1000) / grants, longestWaitMs, allGrants };
process.stdout.write(JSON.stringify(result), () => process.exit());
