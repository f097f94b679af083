import type { Terms } from "../options.js";
import type { Session } from "../session.js";
import { after, ignore, LONGEST_TIMER_MS, now } from "../time.js";
import { type Fault, silence } from "../transport/fault.js";
import { onAbort } from "./abort.js";

/** The time in which one request may wait, and the ways in which that ends early. */
export class Wait {
  /** After this it keeps no place. It may still try, for one more timeout, to get an answer. */
  readonly until: number;
  /** The caller has been told that it failed, so whatever is still granted must be given back. */
  isAbandoned = false;
  /** Why the server has not said yes or no yet. */
  obstacle: Fault | undefined;

  readonly #session: Session;
  readonly #terms: Terms;
  readonly #listeners = new Set<() => void>();
  #fail: ((reason: unknown) => void) | undefined;

  constructor(session: Session, terms: Terms) {
    this.#session = session;
    this.#terms = terms;
    this.until = now() + terms.waitMs;
  }

  /** Settles as the task does, unless the wait is abandoned first. Then the task's result goes to `giveBack`. */
  run<T>(task: Promise<T>, giveBack: (result: T) => Promise<unknown>): Promise<T> {
    const { waitMs, signal } = this.#terms;
    const { timeoutMs } = this.#session.settings;
    return new Promise((resolve, reject) => {
      const limitMs = waitMs + timeoutMs;
      const giveUp = () => this.abandon(this.obstacle ?? silence(timeoutMs));
      const timer = limitMs <= LONGEST_TIMER_MS ? after(limitMs, giveUp) : undefined;
      const forgetSignal = signal && onAbort(signal, () => this.abandon(signal.reason));
      const finish = (): void => {
        this.#fail = undefined;
        clearTimeout(timer);
        forgetSignal?.();
      };
      const ended = task.then(
        (result) => {
          if (this.isAbandoned) return giveBack(result);
          finish();
          return resolve(result);
        },
        (error) => {
          if (this.isAbandoned) return;
          finish();
          reject(error);
        },
      );
      this.#fail = (reason) => {
        finish();
        this.#session.bounded(ended).catch(ignore);
        reject(reason);
      };
    });
  }

  abandon(reason: unknown): void {
    if (!this.#fail) return;
    this.isAbandoned = true;
    for (const listener of this.#listeners) listener();
    this.#fail(reason);
  }

  onAbandon(listener: () => void): void {
    this.#listeners.add(listener);
  }

  offAbandon(listener: () => void): void {
    this.#listeners.delete(listener);
  }
}
