import { Acquisition } from "./acquisition.js";
import { latest } from "./enclosing.js";
import { giveBack, type Lease } from "./lease.js";
import { now } from "./time.js";
import type { Wait } from "./wait.js";

/**
 * Takes all the locks or none. Everybody waits for them in byte order, holding only earlier ones, so there is no cycle.
 * Resolves to `null` if one stayed busy.
 */
export async function acquireAll(
  wait: Wait,
  names: readonly string[],
  enclosing: readonly Lease[],
): Promise<Lease[] | null> {
  const ordered = inByteOrder(names);
  do {
    const leases: Lease[] = [];
    let isWhole = false;
    try {
      await tryAll(wait, ordered, leases);
      isWhole = leases.length === ordered.length || (await waitForRest(wait, ordered, leases, enclosing));
      isWhole &&= leases.every((lease) => lease.remainingMs() > 0);
      if (isWhole) return leases;
    } finally {
      if (!isWhole) await giveBack(leases);
    }
  } while (!wait.isAbandoned && now() < wait.until);
  return null;
}

/** A lone surrogate is sent as U+FFFD, so names that differ only in those are one key. */
function inByteOrder(names: readonly string[]): string[] {
  return [...new Set(names.map((name) => name.toWellFormed()))]
    .map((name) => Buffer.from(name))
    .sort(Buffer.compare)
    .map(String);
}

/** Asks for all in one round trip, and keeps those before the first that it did not get. */
async function tryAll(wait: Wait, names: string[], leases: Lease[]): Promise<void> {
  const tries = names.map((name) => new Acquisition(wait, name).try());
  const settled = Promise.allSettled(tries);
  for (const attempt of tries) {
    const granted = await attempt.catch(() => null);
    if (!granted) break;
    leases.push(...granted);
  }
  // A later lock goes back as soon as it comes, whatever a slow node does to the others.
  const later = tries.slice(leases.length).map((attempt) => attempt.then(giveBack));
  await Promise.all([settled, Promise.allSettled(later)]);
  await Promise.all(later);
}

/** Returns false if one stayed busy, or the caller has given up. */
async function waitForRest(wait: Wait, names: string[], leases: Lease[], enclosing: readonly Lease[]) {
  for (const name of names.slice(leases.length)) {
    if (now() >= wait.until) return false;
    const granted = await new Acquisition(wait, name).run(wait.until, latest(enclosing, leases), true);
    if (!granted) return false;
    leases.push(...granted);
  }
  // The earlier ones may have been deleted since their last renewal, and a fixed lease counts from here.
  return wait.outlasts(Promise.all(leases.slice(0, -1).map((lease) => lease.renew())));
}
