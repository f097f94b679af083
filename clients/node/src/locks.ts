import { Acquisition } from "./acquisition.js";
import { type RedisClient, toAdapter } from "./adapters/index.js";
import { Call } from "./call.js";
import { enclosingLeases, latest, runHolding } from "./enclosing.js";
import { quote, warn } from "./errors.js";
import { Fault, integer } from "./fault.js";
import { type Hold, type MultiHold, type Releasable, SeveralHolds, SingleHold } from "./hold.js";
import { giveBack, type Lease } from "./lease.js";
import { type LocksOptions, mistake, type RequestOptions, type Terms, toSettings, toTerms } from "./options.js";
import { Session } from "./session.js";
import { acquireAll } from "./several.js";
import { ignore } from "./time.js";
import { Wait } from "./wait.js";

type Callback<H, T> = (hold: H) => T | PromiseLike<T>;
type Waiting = RequestOptions & { ifAvailable?: false | undefined };
type Names = string | readonly string[];

/** Hears of each `release` function that was collected before it was called. */
const forgotten = new FinalizationRegistry<readonly Lease[]>((leases) => {
  for (const lease of leases.filter((lease) => !lease.loss())) {
    // It is not released, since its work may still be running.
    lease.stopRenewing();
    warn(`The hold on ${quote(lease.owner.name)} was never released, and is no longer renewed`);
  }
});

/** Distributed locks in the shape of the Web Locks API. Make one for the process, and share it. */
export class Locks {
  readonly #session: Session;
  readonly #usualTerms: Terms;

  /** It opens connections of its own, when they are needed, with the client's settings. */
  constructor(client: RedisClient, options: LocksOptions = {}) {
    const settings = toSettings(options);
    this.#session = new Session(toAdapter(client, settings.timeoutMs), settings);
    this.#usualTerms = toTerms({}, settings);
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
    if (typeof callback !== "function") throw mistake("The last argument", "the function to run under the lock", third);
    // Unlike util.types, the tag also shows one that has been bound.
    if (Object.prototype.toString.call(callback).endsWith("GeneratorFunction]")) {
      throw new TypeError("A generator would run after the release: take the lock inside it, with acquire()");
    }
    const terms = hasOptions ? toTerms((second ?? {}) as RequestOptions, this.#session.settings) : this.#usualTerms;
    const enclosing = terms.detached ? [] : enclosingLeases();
    this.#session.begin();
    try {
      const leases = await this.#wait(names, terms, enclosing);
      if (!leases) return await callback(null);
      const hold = start(names, leases);
      let result: unknown;
      try {
        result = await runHolding(latest(enclosing, leases), callback, hold);
      } catch (error) {
        // A loss must not hide the work's own error.
        await releaseAll(leases).catch(ignore);
        throw error;
      }
      await releaseAll(leases);
      return result;
    } finally {
      this.#session.end();
    }
  }

  /** Waits for the lock as `request` does, and leaves the release to the caller, or to `await using`. */
  acquire(name: string, options?: Waiting): Promise<Hold & Releasable>;
  acquire(name: string, options: RequestOptions): Promise<(Hold & Releasable) | null>;
  acquire(names: readonly string[], options?: Waiting): Promise<MultiHold & Releasable>;
  acquire(names: readonly string[], options: RequestOptions): Promise<(MultiHold & Releasable) | null>;
  async acquire(names: Names, options: RequestOptions = {}): Promise<((Hold | MultiHold) & Releasable) | null> {
    const terms = toTerms(options, this.#session.settings);
    this.#session.begin();
    try {
      const leases = await this.#wait(names, terms, terms.detached ? [] : enclosingLeases());
      return leases && Object.assign(start(names, leases), releasable(leases));
    } finally {
      this.#session.end();
    }
  }

  /** Whether anybody holds the lock now, in any mode. That can change at once, so it is for display, not for deciding. */
  async isLocked(name: string): Promise<boolean> {
    if (typeof name !== "string") throw mistake("A lock's name", "a string", name);
    const session = this.#session;
    const key = session.keyOf(name);
    try {
      const refusal = session.refusal();
      if (refusal) throw refusal;
      const call = new Call(session, key);
      const info = (await call.sendWithin(["LOCK.INFO", key, "COUNT", "0"], session.settings.timeoutMs)) as unknown[];
      return integer(info[info.indexOf("holder_count") + 1]) > 0;
    } catch (error) {
      throw Fault.from(error).toError("look up", name);
    }
  }

  /**
   * Rejects the requests that are waiting, and all later ones, and resolves when the running callbacks have finished, or
   * at once inside one. Live holds are still renewed, and the connections close with the last. The client stays open.
   */
  close(): Promise<void> {
    const closing = this.#session.close();
    const isInside = enclosingLeases().some((lease) => lease.owner.session === this.#session && !lease.isReleased);
    return isInside ? Promise.resolve() : closing;
  }

  #wait(names: Names, terms: Terms, enclosing: readonly Lease[]): Promise<Lease[] | null> {
    if (!areNames(names)) throw mistake("A lock's name", "a string, or an array of one or more strings", names);
    const wait = new Wait(this.#session, terms, names);
    return wait.run(
      typeof names === "string"
        ? new Acquisition(wait, names).run(wait.until, enclosing, terms.renew)
        : acquireAll(wait, names, enclosing),
    );
  }
}

function areNames(names: unknown): boolean {
  if (!Array.isArray(names)) return typeof names === "string";
  // With none, the callback would run under no lock. Spreading makes the holes of a sparse array count.
  return names.length > 0 && [...names].every((name) => typeof name === "string");
}

function start(names: Names, leases: readonly Lease[]): Hold | MultiHold {
  // Grants that come together are handed out together, and an earlier one's work may have stalled the event loop.
  const loss = leases.find((lease) => lease.loss())?.loss();
  if (loss) {
    void giveBack(leases);
    throw loss;
  }
  for (const lease of leases) lease.start();
  return typeof names === "string" ? new SingleHold(leases[0] as Lease) : new SeveralHolds(leases);
}

function releasable(leases: readonly Lease[]): Releasable {
  async function release(): Promise<void> {
    if (forgotten.unregister(leases)) await releaseAll(leases);
  }
  forgotten.register(release, leases, leases);
  return { release, [Symbol.asyncDispose]: release };
}

function releaseAll(leases: readonly Lease[]): Promise<unknown> {
  const releases = leases.map((lease) => lease.release());
  if (releases.length === 1) return releases[0] as Promise<void>;
  return Promise.allSettled(releases).then(() => Promise.all(releases));
}
