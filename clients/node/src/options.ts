import { inspect } from "node:util";
import { quote } from "./errors.js";

export type LockMode = "exclusive" | "shared";

export interface LocksOptions {
  /** The lease of requests that name none. Default: 30,000. */
  leaseMs?: number | undefined;
  /** How long the server may take to answer. Default: 2,000. */
  commandTimeoutMs?: number | undefined;
  /** The fewest replicas that must confirm a grant or a renewal. Default: 0, which leaves it to the server. */
  replicas?: number | undefined;
  /** Goes in front of each token, and so shows in `LOCK.INFO`. At most 64 bytes. */
  label?: string | undefined;
  /** Goes in front of each lock's name, after the client's `keyPrefix`. */
  prefix?: string | undefined;
}

export interface RequestOptions {
  /** `"shared"` holds coexist. Default: `"exclusive"`. */
  mode?: LockMode | undefined;
  /** Calls back with `null` if the lock is busy: at once, or after `waitMs`. */
  ifAvailable?: boolean | undefined;
  /** Ends the wait, and the request rejects with its reason. It does nothing once the callback has begun. */
  signal?: AbortSignal | undefined;
  /** Ends the wait with a `LockTimeoutError`, or a `LockUnavailableError` if the server is why. Default: no limit. */
  waitMs?: number | undefined;
  /** How long the lock outlives a holder that has died. It is renewed every third of this. */
  leaseMs?: number | undefined;
  /** With `false`, the lease is fixed: the hold is lost when it ends. */
  renew?: boolean | undefined;
  /** Takes `take` units (1 by default) of a semaphore of `of`. */
  permits?: { take?: number | undefined; of: number } | undefined;
  /** Takes one of so many shared holds. Every caller must name the same number. */
  limit?: number | undefined;
  /** Keeps the lock closed for this long after the grant, even if the callback ends sooner. */
  minHoldMs?: number | undefined;
  /** The hold is lost this long after the grant, however it is renewed. */
  maxHoldMs?: number | undefined;
  /** Says that the enclosing requests do not await this one, so that waiting for their locks is no deadlock. */
  detached?: boolean | undefined;
}

export interface Settings {
  readonly leaseMs: number;
  readonly timeoutMs: number;
  /** What each LOCK.ACQUIRE and LOCK.RENEW says about replicas. */
  readonly replicasWords: readonly string[];
  /** Empty, or ends in a colon. */
  readonly labelPrefix: string;
  readonly prefix: string;
}

/** A request's options, checked. */
export interface Terms {
  readonly mode: LockMode;
  readonly ifAvailable: boolean;
  readonly signal: AbortSignal | undefined;
  readonly waitMs: number;
  readonly leaseMs: number;
  readonly renew: boolean;
  readonly minHoldMs: number | undefined;
  readonly maxHoldMs: number | undefined;
  readonly detached: boolean;
  /** What each LOCK.ACQUIRE says after the token. */
  readonly words: readonly string[];
}

/** It leaves room in a token for the longest host name. */
const MAX_LABEL_BYTES = 64;

export function toSettings(options: LocksOptions): Settings {
  const {
    leaseMs = 30_000,
    commandTimeoutMs = 2000,
    replicas = 0,
    label = "",
    prefix = "",
    ...unknown
  } = object("options", options);
  refuse(unknown);
  if (typeof prefix !== "string") throw mistake("prefix", "a string", prefix);
  if (typeof label !== "string" || Buffer.byteLength(label) > MAX_LABEL_BYTES) {
    throw mistake("label", `a string of at most ${MAX_LABEL_BYTES} bytes`, label);
  }
  return {
    leaseMs: duration("leaseMs", leaseMs),
    timeoutMs: duration("commandTimeoutMs", commandTimeoutMs),
    replicasWords: count("replicas", replicas, 0) > 0 ? ["REPLICAS", `${replicas}`] : [],
    labelPrefix: label && `${label}:`,
    prefix,
  };
}

export function toTerms(options: RequestOptions, settings: Settings): Terms {
  const {
    mode,
    ifAvailable = false,
    signal,
    waitMs = ifAvailable ? 0 : Infinity,
    leaseMs = settings.leaseMs,
    renew = true,
    permits,
    limit,
    minHoldMs,
    maxHoldMs,
    detached = false,
    ...unknown
  } = object("options", options);
  refuse(unknown);
  if (signal !== undefined && typeof signal?.addEventListener !== "function") {
    throw mistake("signal", "an AbortSignal", signal);
  }
  if (typeof waitMs !== "number" || !(waitMs >= 0)) throw mistake("waitMs", "0 or more milliseconds", waitMs);
  const sharing = sharingWords(mode, permits, limit);
  const maximum = maxHoldMs === undefined ? undefined : duration("maxHoldMs", maxHoldMs);
  // The server refuses a lease that is longer than the maximum.
  const lease = Math.min(duration("leaseMs", leaseMs), maximum ?? Infinity);
  const words = [`${lease}`, "DEPTH", "1", ...sharing];
  if (maximum) words.push("MAXHOLD", `${maximum}`);
  return {
    mode: sharing.length > 0 ? "shared" : "exclusive",
    ifAvailable: flag("ifAvailable", ifAvailable),
    signal,
    waitMs,
    leaseMs: lease,
    renew: flag("renew", renew),
    minHoldMs: minHoldMs === undefined ? undefined : duration("minHoldMs", minHoldMs),
    maxHoldMs: maximum,
    detached: flag("detached", detached),
    words,
  };
}

function sharingWords(mode: unknown, permits: RequestOptions["permits"], limit: number | undefined): string[] {
  if (mode !== undefined && mode !== "exclusive" && mode !== "shared") {
    throw mistake("mode", '"exclusive" or "shared"', mode);
  }
  if (permits === undefined && limit === undefined) return mode === "shared" ? ["SHARED"] : [];
  if (mode === "exclusive" || (permits !== undefined && limit !== undefined)) {
    throw new TypeError('Only one of permits, limit and mode: "exclusive" can be given');
  }
  if (permits === undefined) return ["SHARED", "LIMIT", `${count("limit", limit, 1)}`];
  const { take = 1, of, ...unknown } = object("permits", permits, "an object such as { take: 1, of: 10 }");
  refuse(unknown);
  return ["PERMITS", `${count("permits.take", take, 1)}`, "OF", `${count("permits.of", of, take)}`];
}

export function mistake(name: string, expected: string, value: unknown): TypeError {
  return new TypeError(`${name} must be ${expected}, not ${inspect(value, { depth: 0, breakLength: Infinity })}`);
}

function object<T>(name: string, value: T, expected = "an object"): T {
  if (typeof value === "object" && value !== null && !Array.isArray(value)) return value;
  throw mistake(name, expected, value);
}

/** A misspelt `waitMs` or `minHoldMs` would otherwise go unnoticed until it mattered. */
function refuse(unknown: object): void {
  for (const name in unknown) throw new TypeError(`There is no option ${quote(name)}`);
}

function duration(name: string, value: unknown): number {
  if (typeof value === "number" && value > 0 && value <= Number.MAX_SAFE_INTEGER) return Math.ceil(value);
  throw mistake(name, "a positive number of milliseconds", value);
}

function count(name: string, value: unknown, least: number): number {
  if (typeof value === "number" && Number.isSafeInteger(value) && value >= least) return value;
  throw mistake(name, `a whole number of at least ${least}`, value);
}

function flag(name: string, value: unknown): boolean {
  if (typeof value === "boolean") return value;
  throw mistake(name, "true or false", value);
}
