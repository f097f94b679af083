import type { Call } from "./call.js";
import { type Fault, silence } from "./fault.js";
import { giveBack, type Lease } from "./lease.js";
import type { Terms } from "./options.js";
import type { Session } from "./session.js";
import { after, clearTimeout, LONGEST_TIMER_MS, now } from "./time.js";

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
  #fail: ((reason: unknown) => void) | undefined;

  constructor(session: Session, terms: Terms) {
    this.session = session;
    this.terms = terms;
    this.until = now() + terms.waitMs;
  }

  /** Settles as the task does, unless the wait is abandoned first. */
  run(task: Promise<Lease[] | null>): Promise<Lease[] | null> {
    const { session, terms } = this;
    const { timeoutMs } = session.settings;
    const limitMs = terms.waitMs + timeoutMs;
    const giveUp = () => this.abandon(this.#obstacle() ?? silence(timeoutMs));
    const timer = limitMs <= LONGEST_TIMER_MS ? after(limitMs, giveUp) : undefined;
    const forgetSignal = terms.signal && onAbort(terms.signal, () => this.abandon(terms.signal?.reason));
    session.waits.add(this);
    const finish = (): void => {
      clearTimeout(timer);
      forgetSignal?.();
      session.waits.delete(this);
    };
    return new Promise((resolve, reject) => {
      const ended = task.then(
        (leases) => {
          finish();
          return this.isAbandoned ? giveBack(leases) : resolve(leases);
        },
        (error) => {
          finish();
          reject(error);
        },
      );
      this.#fail = (reason) => {
        finish();
        reject(reason);
        session.begin();
        void ended.then(() => session.end());
      };
    });
  }

  abandon(reason: unknown): void {
    this.isAbandoned = true;
    for (const call of this.calls) call.abandon();
    this.#fail?.(reason);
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
