import assert from "node:assert/strict";
import { until } from "./servers.mjs";

export const unreachable = () => assert.fail("the callback ran");

export async function lockInfo({ admin }, key) {
  const [, mode, , waiters] = await admin.call("LOCK.INFO", key);
  return { mode, waiters };
}

/** Returns the way to free it. */
export async function occupy({ admin }, key) {
  assert.ok(await admin.call("LOCK.ACQUIRE", key, "rival", 600_000));
  return () => admin.call("LOCK.RELEASE", key, "rival");
}

export function untilWaiters(server, key, count) {
  return until(`${key} has ${count} waiters`, async () => (await lockInfo(server, key)).waiters === count);
}

/** Returns the library's warnings, as they come during the test. */
export function collectWarnings(t) {
  const warnings = [];
  t.mock.method(process, "emitWarning", (message) => warnings.push(message));
  return warnings;
}

/** Keeps the event loop from turning. */
export function stall(ms) {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}
