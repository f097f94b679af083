import { AsyncLocalStorage } from "node:async_hooks";
import type { Lease } from "./lease.js";

/** The most that the server takes in one call. */
const MAX_HOLDING = 64;

/** One for the process, since a cycle can run through the locks of several `Locks`. */
const storage = new AsyncLocalStorage<readonly Lease[]>();

/** The holds of the requests whose callbacks led here, oldest first. Some may have been released since. */
export function enclosingLeases(): readonly Lease[] {
  return storage.getStore() ?? [];
}

export function latest(outer: readonly Lease[], inner: readonly Lease[]): readonly Lease[] {
  return [...outer.filter((lease) => !lease.isReleased), ...inner.slice(-MAX_HOLDING)].slice(-MAX_HOLDING);
}

export function runHolding<H, T>(leases: readonly Lease[], callback: (hold: H) => T, hold: H): T {
  return storage.run(leases, callback, hold);
}
