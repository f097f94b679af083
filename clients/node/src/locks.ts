import { type RedisClient, toSource } from "./clients/index.js";
import { enclosingGrants, latest, runHolding } from "./enclosing.js";
import { LockError, LockTimeoutError, quote } from "./errors.js";
import { type Grant, giveBack } from "./grant.js";
import { type Hold, type MultiHold, SeveralHolds, SingleHold } from "./hold.js";
import { type LocksOptions, mistake, type RequestOptions, type Terms, toSettings, toTerms } from "./options.js";
import { Session } from "./session.js";
import { ignore } from "./time.js";
import { Fault } from "./transport/fault.js";
import { Attempt } from "./waiting/attempt.js";
import { acquireAll } from "./waiting/several.js";
import { Wait } from "./waiting/wait.js";

type Callback<H, T> = (hold: H) => T | PromiseLike<T>;
type Waiting = RequestOptions & { ifAvailable?: false | undefined };
type Names = string | readonly string[];

/** Distributed locks in the shape of the Web Locks API. Make one for the process, and share it. */
export class Locks {
  readonly #session: Session;
  readonly #waits = new Set<Wait>();
  #closing: Promise<void> | undefined;

  /** It opens connections of its own, when they are needed, with the client's settings. */
  constructor(client: RedisClient, options: LocksOptions = {}) {
    const settings = toSettings(options);
    this.#session = new Session(toSource(client, settings.timeoutMs), settings);
  }

  /**
   * Waits for the lock, runs the callback, and releases the lock when that has settled. It resolves or rejects as the
   * callback did, except that a callback that succeeded gives a `LockLostError` if the lock was lost meanwhile.
   */
  request<T>(name: string, callback: Callback<Hold, T>): Promise<T>;
  request<T>(name: string, options: Waiting, callback: Callback<Hold, T>): Promise<T>;
  request<T>(name: string, options: RequestOptions, callback: Callback<Hold | null, T>): Promise<T>;
  /** The same for several locks, all or none. The order of the names does not matter, nor do repeats. */
  request<T>(names: readonly string[], callback: Callback<MultiHold, T>): Promise<T>;
  request<T>(names: readonly string[], options: Waiting, callback: Callback<MultiHold, T>): Promise<T>;
  request<T>(names: readonly string[], options: RequestOptions, callback: Callback<MultiHold | null, T>): Promise<T>;
  async request(names: Names, second: unknown, third?: unknown): Promise<unknown> {
    const hasOptions = typeof second !== "function" || third !== undefined;
    const callback = (hasOptions ? third : second) as Callback<Hold | MultiHold | null, unknown>;
    if (!areNames(names)) throw mistake("A lock's name", "a string, or an array of one or more strings", names);
    if (typeof callback !== "function") throw mistake("The last argument", "the function to run under the lock", third);
    const session = this.#session;
    const terms = toTerms(((hasOptions ? second : undefined) ?? {}) as RequestOptions, session.settings);
    if (this.#closing) throw closed();
    terms.signal?.throwIfAborted();
    const enclosing = terms.detached ? [] : enclosingGrants();
    session.begin();
    try {
      const grants = await this.#acquire(names, terms, enclosing);
      if (!grants) {
        if (terms.ifAvailable) return await callback(null);
        throw new LockTimeoutError(`Cannot acquire ${quote(names)}: still busy after ${terms.waitMs} ms`);
      }
      for (const grant of grants) grant.start();
      const hold = typeof names === "string" ? new SingleHold(grants[0] as Grant) : new SeveralHolds(grants);
      let result: unknown;
      try {
        // Grants that come together are handed out together, and an earlier one's callback may have stalled the loop.
        for (const grant of grants) if (grant.loss()) throw grant.loss();
        result = await runHolding(latest(enclosing, grants), callback, hold);
      } catch (error) {
        // A loss must not hide the work's own error.
        await release(grants, terms).catch(ignore);
        throw error;
      }
      await release(grants, terms);
      return result;
    } finally {
      session.end();
    }
  }

  /**
   * Rejects the requests that are waiting, and all later ones. Lets running callbacks finish and release their locks, and
   * then closes the library's connections. The client stays open. Inside a callback it resolves at once.
   */
  close(): Promise<void> {
    for (const wait of this.#waits) wait.abandon(closed());
    this.#closing ??= this.#session.close();
    const isInside = enclosingGrants().some((grant) => grant.claim.session === this.#session && !grant.isReleased);
    return isInside ? Promise.resolve() : this.#closing;
  }

  async #acquire(names: Names, terms: Terms, enclosing: readonly Grant[]): Promise<Grant[] | null> {
    const wait = new Wait(this.#session, terms);
    const request = { session: this.#session, terms, wait };
    const task =
      typeof names === "string"
        ? new Attempt(request, names, enclosing).run().then((grant) => grant && [grant])
        : acquireAll(request, names, enclosing);
    this.#waits.add(wait);
    try {
      return await wait.run(task, giveBack);
    } catch (error) {
      throw error instanceof Fault ? error.toError("acquire", names) : error;
    } finally {
      this.#waits.delete(wait);
    }
  }
}

function areNames(names: unknown): boolean {
  if (!Array.isArray(names)) return typeof names === "string";
  // With none, the callback would run under no lock. Spreading makes the holes of a sparse array count.
  return names.length > 0 && [...names].every((name) => typeof name === "string");
}

function release(grants: readonly Grant[], { minHoldMs }: Terms): Promise<void> {
  const releases = grants.map((grant) => grant.release(minHoldMs));
  return releases.length === 1 ? (releases[0] as Promise<void>) : allEnded(releases);
}

async function allEnded(releases: Promise<void>[]): Promise<void> {
  await Promise.allSettled(releases);
  await Promise.all(releases);
}

function closed(): LockError {
  return new LockError("Locks is closed");
}
