import type { Call } from "./call.js";
import { LockTimeoutError, quote } from "./errors.js";
import { Fault, silence } from "./fault.js";
import { giveBack, type Lease } from "./lease.js";
import type { Terms } from "./options.js";
import type { Session } from "./session.js";
import { after, clearTimeout, LONGEST_TIMER_MS, now, setImmediate } from "./time.js";

/** The time in which one request may wait, and the ways in which that ends early. */
export class Wait {
  readonly session: Session;
  readonly terms: Terms;
  /** After this it keeps no place. It may still try, for one more timeout, to get an answer. */
  readonly until: number;
  /** Those that are under way. */
  readonly calls = new Set<Call>();
  /** The caller has been told that it failed, so whatever is still granted must be given back. */
  isAbandoned = false;
  readonly #names: string | readonly string[];
  #onAbandon: (() => void) | undefined;
  #fail: ((reason: unknown) => void) | undefined;

  /** Throws if it may not begin. */
  constructor(session: Session, terms: Terms, names: string | readonly string[]) {
    const refusal = session.refusal();
    if (refusal) throw refusal.toError("acquire", names);
    terms.signal?.throwIfAborted();
    this.#names = names;
    this.session = session;
    this.terms = terms;
    this.until = now() + terms.waitMs;
  }

  /** Settles as the task does, but with the public errors, unless the wait is abandoned first. */
  run(task: Promise<Lease[] | null>): Promise<Lease[] | null> {
    const { session, terms } = this;
    const { timeoutMs } = session.settings;
    const limitMs = terms.waitMs + timeoutMs;
    const id = session.waits.add(this);
    // After a stall of the event loop, timers run before sockets are read. So this lets a reply in first.
    const giveUp = () => setImmediate(() => session.waits.get(id)?.abandon(this.#obstacle() ?? silence(timeoutMs)));
    const timer = limitMs <= LONGEST_TIMER_MS ? after(limitMs, giveUp) : undefined;
    const forgetSignal = terms.signal && onAbort(terms.signal, () => this.abandon(terms.signal?.reason));
    const finish = (): void => {
      clearTimeout(timer);
      forgetSignal?.();
      session.waits.take(id);
    };
    return new Promise((resolve, reject) => {
      const ended = task.then(
        (leases) => {
          finish();
          if (this.isAbandoned) return giveBack(leases);
          if (leases || terms.ifAvailable) return resolve(leases);
          reject(new LockTimeoutError(`Cannot acquire ${quote(this.#names)}: still busy after ${terms.waitMs} ms`));
        },
        (error) => {
          finish();
          reject(this.#toError(error));
        },
      );
      this.#fail = (reason) => {
        finish();
        reject(this.#toError(reason));
        session.begin();
        void ended.then(() => session.end());
      };
    });
  }

  /** Resolves to false if the wait is abandoned first. */
  outlasts(task: Promise<unknown>): Promise<boolean> {
    return new Promise((resolve) => {
      this.#onAbandon = () => resolve(false);
      void task.then(() => resolve(true));
    });
  }

  abandon(reason: unknown): void {
    this.isAbandoned = true;
    this.#onAbandon?.();
    for (const call of this.calls) call.abandon();
    this.#fail?.(reason);
  }

  #toError(reason: unknown): unknown {
    return reason instanceof Fault ? reason.toError("acquire", this.#names) : reason;
  }

  #obstacle(): Fault | undefined {
    return [...this.calls].find((call) => call.obstacle)?.obstacle;
  }
}

const listenersOf = new WeakMap<AbortSignal, Set<() => void>>();

/**
 * Returns the way to stop listening. Any number of requests may share a signal, such as one for shutdown, and Node warns
 * of a leak when that has more than ten listeners. So they share one.
 */
function onAbort(signal: AbortSignal, listener: () => void): () => void {
  const listeners = listenersOf.get(signal) ?? new Set();
  listenersOf.set(signal, listeners.add(listener));
  signal.addEventListener("abort", callListeners);
  return () => {
    listeners.delete(listener);
    if (listeners.size === 0) signal.removeEventListener("abort", callListeners);
  };
}

function callListeners(this: AbortSignal): void {
  for (const listener of listenersOf.get(this) ?? []) listener();
}
