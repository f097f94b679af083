import { latest } from "../enclosing.js";
import { type Grant, giveBack } from "../grant.js";
import { now } from "../time.js";
import { Attempt, type Request } from "./attempt.js";

/**
 * Takes all the locks or none. Everybody waits for them in byte order, holding only earlier ones, so there is no cycle.
 * Resolves to `null` if one stayed busy.
 */
export async function acquireAll(
  request: Request,
  names: readonly string[],
  enclosing: readonly Grant[],
): Promise<Grant[] | null> {
  const ordered = inByteOrder(names);
  const { wait } = request;
  do {
    const grants: Grant[] = [];
    let isWhole = false;
    try {
      await tryAll(request, ordered, grants);
      isWhole = grants.length === ordered.length || (await waitForRest(request, ordered, grants, enclosing));
      isWhole &&= grants.every((grant) => grant.remainingMs() > 0);
      if (isWhole) return grants;
    } finally {
      if (!isWhole) await giveBack(grants);
    }
  } while (!wait.isAbandoned && now() < wait.until);
  if (wait.obstacle) throw wait.obstacle;
  return null;
}

/** A lone surrogate is sent as U+FFFD, so names that differ only in those are one key. */
export function canonical(name: string): string {
  return Buffer.from(name).toString();
}

function inByteOrder(names: readonly string[]): string[] {
  return [...new Set(names.map(canonical))]
    .map((name) => Buffer.from(name))
    .sort(Buffer.compare)
    .map(String);
}

/** Asks for all in one round trip, and keeps those before the first that it did not get. */
async function tryAll(request: Request, names: string[], grants: Grant[]): Promise<void> {
  const attempts = names.map((name) => new Attempt(request, name).run());
  let hasGap = false;
  let failure: { reason: unknown } | undefined;
  const settled = Promise.allSettled(attempts);
  const later: Promise<unknown>[] = [];
  // Once there is a gap, a later lock goes back as soon as it comes, whatever a slow node does to the others.
  for (const attempt of attempts) {
    const grant = await attempt.catch((reason) => {
      failure ??= { reason };
    });
    hasGap ||= !grant;
    if (grant && hasGap) later.push(giveBack([grant]));
    else if (grant) grants.push(grant.keepRenewing());
  }
  await Promise.all([settled, ...later]);
  if (failure) throw failure.reason;
}

/** Returns false if one stayed busy, or was lost during the wait for another. */
async function waitForRest(request: Request, names: string[], grants: Grant[], enclosing: readonly Grant[]) {
  for (const name of names.slice(grants.length)) {
    if (now() >= request.wait.until) return false;
    const grant = await new Attempt(request, name, latest(enclosing, grants)).run();
    if (!grant) return false;
    grants.push(grant.keepRenewing());
  }
  // The earlier ones may have been deleted since their last renewal, and a fixed lease counts from here.
  await Promise.all(grants.slice(0, -1).map((grant) => grant.renew()));
  return true;
}
