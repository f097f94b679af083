import { AsyncLocalStorage } from "node:async_hooks";
import type { Grant } from "./grant.js";

/** The most that the server takes in one call. */
const MAX_HOLDING = 64;

/** One for the process, since a cycle can run through the locks of several `Locks`. */
const storage = new AsyncLocalStorage<readonly Grant[]>();

/** The holds of the requests whose callbacks led here, oldest first. Some may have been released since. */
export function enclosingGrants(): readonly Grant[] {
  return storage.getStore() ?? [];
}

export function latest(outer: readonly Grant[], inner: readonly Grant[]): readonly Grant[] {
  return [...outer.filter((grant) => !grant.isReleased), ...inner].slice(-MAX_HOLDING);
}

export function runHolding<H, T>(grants: readonly Grant[], callback: (hold: H) => T, hold: H): T {
  return storage.run(grants, callback, hold);
}
