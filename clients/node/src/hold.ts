/// <reference lib="esnext.disposable" preserve="true" />

import type { Command } from "./adapters/adapter.js";
import { Call } from "./call.js";
import { runHolding } from "./enclosing.js";
import { LockError, quote } from "./errors.js";
import { Fault } from "./fault.js";
import type { Lease } from "./lease.js";
import { type LockMode, mistake } from "./options.js";
import { now } from "./time.js";

interface Validity {
  /** Aborts, with a `LockLostError`, before anybody else can have the lock. A release does not abort it. */
  readonly signal: AbortSignal;
  /** False once the hold is lost or released. It reads the clock, so it is right even just after a stall. */
  readonly valid: boolean;
  /** How long the hold can be counted on without another renewal. */
  readonly remainingMs: number;
}

/** A hold on one lock. It is good until it is released, which `request` does when the callback has settled. */
export interface Hold extends Validity {
  readonly name: string;
  /** Permits count as `"shared"`. */
  readonly mode: LockMode;
  /** `host:pid:uuid`, after the label, as `LOCK.INFO` shows it. */
  readonly token: string;
  /** Higher for each new hold on this lock. Have the store that it protects refuse a lower one. */
  readonly fence: number;
  /**
   * Runs a command on one key, only if this exclusive hold is live on the server at that instant. The key gets the
   * client's `keyPrefix`. It is never resent: after a `LockUnavailableError` it may or may not have run.
   */
  call(command: string, key: string, ...args: (string | number | Uint8Array)[]): Promise<unknown>;
  /** Makes an exclusive hold shared, with no gap for a writer. Even if this fails, count on no more than that. */
  downgrade(): Promise<void>;
}

/** The holds on several locks. Losing one is losing all. */
export interface MultiHold extends Validity {
  /** The hold on one of the names, for its fence and its guarded calls. */
  get(name: string): Hold;
}

/** What `acquire` adds to a hold. */
export interface Releasable extends AsyncDisposable {
  /** Rejects with a `LockLostError` if the lock was lost meanwhile. A second call does nothing. */
  release(): Promise<void>;
}

abstract class Watched implements Validity {
  readonly #leases: readonly Lease[];
  /** Made on first use, since it costs more than the rest of a hold. */
  #signal: AbortSignal | undefined;

  constructor(leases: readonly Lease[]) {
    this.#leases = leases;
  }

  get signal(): AbortSignal {
    for (const lease of this.#leases) lease.loss();
    if (!this.#signal) {
      const controller = new AbortController();
      this.#signal = controller.signal;
      // The timer that finds a loss may be another request's, whose holds do not enclose what a listener starts.
      const abort = (loss: unknown) => controller.abort(loss);
      for (const lease of this.#leases) lease.onLoss((loss) => runHolding([], abort, loss));
    }
    return this.#signal;
  }

  get valid(): boolean {
    return this.remainingMs > 0;
  }

  get remainingMs(): number {
    return this.#leases.reduce((least, lease) => Math.min(least, lease.remainingMs()), Infinity);
  }
}

export class SingleHold extends Watched implements Hold {
  readonly name: string;
  readonly token: string;
  readonly fence: number;
  mode: LockMode;
  readonly #lease: Lease;

  constructor(lease: Lease) {
    super([lease]);
    this.name = lease.owner.name;
    this.token = lease.owner.token;
    this.fence = lease.fence;
    this.mode = lease.owner.terms.mode;
    this.#lease = lease;
  }

  async call(command: string, target: string, ...args: (string | number | Uint8Array)[]): Promise<unknown> {
    if (typeof command !== "string") throw mistake("command", "a string", command);
    if (typeof target !== "string") throw mistake("key", "a string", target);
    // The server would say NOTHELD, as for a loss.
    if (this.mode !== "exclusive") throw new LockError(`A guarded call needs an exclusive hold on ${quote(this.name)}`);
    const { session, key, token } = this.#lease.owner;
    const guarded = [command, session.keyPrefix + target, ...args.map(toArgument)];
    const call: Command = ["LOCK.CALL", key, token, `${this.fence}`, ...guarded];
    return this.#send("make a guarded call under", call, (fault) => fault.kind !== "unanswered");
  }

  async downgrade(): Promise<void> {
    const { key, token } = this.#lease.owner;
    this.mode = "shared";
    await this.#send("downgrade", ["LOCK.DOWNGRADE", key, token, "FENCE", `${this.fence}`], () => true);
  }

  async #send(action: string, command: Command, mayResend: (fault: Fault) => boolean): Promise<unknown> {
    const lease = this.#lease;
    const { session, key, name } = lease.owner;
    if (!this.valid) throw lease.lose("it has been released");
    const call = new Call(session, key);
    const until = now() + session.settings.timeoutMs;
    call.mayResend = (fault) => mayResend(fault) && this.valid && now() < until;
    session.begin();
    try {
      return (await call.send(() => command)).reply;
    } catch (error) {
      const fault = Fault.from(error);
      // From a guarded call, WRONGTYPE can be the command's own error.
      const isLoss = command[0] === "LOCK.CALL" ? fault.code === "NOTHELD" : fault.isLoss;
      if (!isLoss) throw fault.toError(action, name);
      throw lease.lose(`the server no longer has the hold (${fault.message})`);
    } finally {
      session.end();
    }
  }
}

export class SeveralHolds extends Watched implements MultiHold {
  readonly #holds: Map<string, Hold>;

  constructor(leases: readonly Lease[]) {
    super(leases);
    this.#holds = new Map(leases.map((lease) => [lease.owner.name, new SingleHold(lease)]));
  }

  get(name: string): Hold {
    const hold = this.#holds.get(String(name).toWellFormed());
    if (hold) return hold;
    throw new TypeError(`${quote(name)} is not among the names of this request`);
  }
}

function toArgument(value: unknown): string | Buffer {
  if (typeof value === "string" || typeof value === "number") return `${value}`;
  if (value instanceof Uint8Array) return Buffer.from(value);
  throw mistake("A command's argument", "a string, a number or bytes", value);
}
