import { type Alarm, clearAlarm, type Sleeper, setAlarm } from "./alarms.js";
import type { Command } from "./clients/source.js";
import { LockLostError, quote } from "./errors.js";
import type { Terms } from "./options.js";
import type { Session } from "./session.js";
import { backoff, ignore, now } from "./time.js";
import { Fault, integer } from "./transport/fault.js";

/** Who asks for which lock, and how. */
export interface Claim {
  readonly session: Session;
  readonly terms: Terms;
  readonly name: string;
  /** The name, after the client's prefix. */
  readonly key: string;
  readonly token: string;
}

/** Until when a lease can be counted on. It allows 1% for the two clocks' drift, and 2 ms for their resolution. */
export function safeEnd(sentAt: number, leaseMs: number): number {
  return sentAt + leaseMs * 0.99 - 2;
}

export function renewal({ terms, key, token }: Claim, fence: number): Command {
  return ["LOCK.RENEW", key, token, `${terms.leaseMs}`, "FENCE", `${fence}`];
}

/** A maximum hold may have cut it short. */
export function renewedLease({ terms }: Claim, reply: unknown): number {
  return Math.min(terms.leaseMs, integer(reply));
}

/** After a third of the lease, or a little earlier so that renewals go together. */
function nextRenewal(sentAt: number, leaseMs: number): number {
  const stepMs = Math.min(Math.ceil(leaseMs / 60), 100);
  return Math.floor((sentAt + leaseMs / 3) / stepMs) * stepMs;
}

/** Releases holds that no work was done under, so there is no minimum to keep and nothing to report. */
export function giveBack(grants: readonly Grant[] | null): Promise<unknown> {
  return Promise.all(grants?.map((grant) => grant.release(undefined).catch(ignore)) ?? []);
}

/** A hold on one lock, from its grant to its release: it renews the lease, and knows when that can have ended. */
export class Grant implements Sleeper {
  readonly claim: Claim;
  readonly token: string;
  readonly fence: number;
  isReleased = false;
  alarm: Alarm | undefined;

  #loss: LockLostError | undefined;
  #lossListeners: ((loss: LockLostError) => void)[] | undefined;
  #validUntil: number;
  #renewAt: number;
  #isRenewed: boolean;
  #isRenewing = false;
  #failures = 0;
  #obstacle: Fault | undefined;
  #renewal: Command | undefined;

  constructor(claim: Claim, fence: number, sentAt: number, leaseMs: number) {
    this.claim = claim;
    this.token = claim.token;
    this.fence = fence;
    this.#validUntil = safeEnd(sentAt, leaseMs);
    this.#renewAt = nextRenewal(sentAt, claim.terms.leaseMs);
    this.#isRenewed = claim.terms.renew;
    this.#schedule();
  }

  /** It reads the clock, so it is right even before the timers have run after a stall. A loss is final. */
  loss(): LockLostError | undefined {
    if (!this.#loss && !this.isReleased && now() >= this.#validUntil) this.lose(this.#whyExpired(), this.#obstacle);
    return this.#loss;
  }

  remainingMs(): number {
    return this.loss() || this.isReleased ? 0 : Math.max(0, this.#validUntil - now());
  }

  onLoss(listener: (loss: LockLostError) => void): void {
    if (this.#loss) listener(this.#loss);
    this.#lossListeners ??= [];
    this.#lossListeners.push(listener);
  }

  lose(why: string, cause?: Fault): LockLostError {
    if (this.#loss) return this.#loss;
    const loss = this.#lossError(cause ? `${why} (${cause.message})` : why);
    // A call that was not awaited can be overtaken by the release, which is no loss.
    if (this.isReleased) return loss;
    this.#loss = loss;
    clearAlarm(this);
    for (const listener of this.#lossListeners ?? []) listener(loss);
    return loss;
  }

  /** Renews even a fixed lease, until `start`, while the request waits for its other locks. */
  keepRenewing(): this {
    return this.#setRenewed(true);
  }

  start(): void {
    this.#setRenewed(this.claim.terms.renew);
  }

  /** One attempt, whose outcome shows in the hold's state. */
  renew(sentAt = now()): Promise<void> {
    const { session, key } = this.claim;
    this.#renewal ??= renewal(this.claim, this.fence);
    return session.sendReplicated(key, this.#renewal).then(
      (reply) => this.#onRenewed(reply, sentAt),
      (error) => this.#onNotRenewed(error),
    );
  }

  onAlarm(at: number): void {
    if (this.loss()) return;
    if (this.#isRenewed && !this.#isRenewing && at >= this.#renewAt - 1) {
      this.#isRenewing = true;
      void this.renew(at);
    }
    this.#schedule();
  }

  /** Rejects if the hold was lost. It settles within one timeout, and then goes on for as long as the lease may last. */
  async release(minHoldMs: number | undefined): Promise<void> {
    const { session, terms, name, key, token } = this.claim;
    const loss = this.loss();
    this.isReleased = true;
    clearAlarm(this);
    const command: [string, ...string[]] = ["LOCK.RELEASE", key, token, "DEPTH", "0", "FENCE", `${this.fence}`];
    if (minHoldMs) command.push("MINHOLD", `${minHoldMs}`);
    let mayHaveRun = false;
    const noteResend = (fault: Fault): boolean => {
      mayHaveRun ||= fault.kind === "unanswered";
      return true;
    };
    try {
      await session.bounded(session.insist(key, command, terms.leaseMs, noteResend));
    } catch (error) {
      if (loss) throw loss;
      const fault = Fault.from(error);
      // After a restart or a failover, the server does not remember that the first copy released it.
      const isInDoubt = fault.isPassing || (mayHaveRun && fault.code === "NOTHELD");
      // The work was done under the lock, which opens by itself at worst. Only a minimum hold needs the server's word.
      if (isInDoubt && !minHoldMs) return;
      if (fault.code !== "NOTHELD" && fault.code !== "WRONGTYPE") throw fault.toError("release", name);
      throw this.#lossError(`the server no longer had the hold (${fault.message})`);
    }
    if (loss) throw loss;
  }

  #setRenewed(isRenewed: boolean): this {
    if (this.#isRenewed !== isRenewed) {
      this.#isRenewed = isRenewed;
      this.#schedule();
    }
    return this;
  }

  #onRenewed(reply: unknown, sentAt: number): void {
    if (this.loss()) return;
    try {
      this.#validUntil = Math.max(this.#validUntil, safeEnd(sentAt, renewedLease(this.claim, reply)));
    } catch (error) {
      this.#onNotRenewed(error);
      return;
    }
    this.#failures = 0;
    this.#obstacle = undefined;
    this.#renewNext(nextRenewal(sentAt, this.claim.terms.leaseMs));
  }

  #onNotRenewed(error: unknown): void {
    const fault = Fault.from(error);
    if (fault.code === "NOTHELD" || fault.code === "WRONGTYPE") this.lose("the server no longer has the hold", fault);
    this.#obstacle = fault;
    this.#renewNext(now() + (fault.isPassing ? backoff(++this.#failures) : this.claim.terms.leaseMs / 9));
  }

  #renewNext(at: number): void {
    this.#renewAt = at;
    this.#isRenewing = false;
    this.#schedule();
  }

  /** One alarm serves for the next renewal and, while that is under way, for the end of the lease. */
  #schedule(): void {
    if (this.#loss || this.isReleased) return;
    const renewAt = this.#isRenewed && !this.#isRenewing ? this.#renewAt : Infinity;
    setAlarm(this, Math.min(renewAt, this.#validUntil));
  }

  #whyExpired(): string {
    if (!this.#isRenewed) return "its fixed lease has ended";
    if (this.#obstacle) return "its lease could not be renewed";
    const cause = this.#isRenewing ? "the server did not answer its renewal in time" : "the event loop was stalled";
    return this.claim.terms.maxHoldMs ? `its maximum hold has ended, or ${cause}` : `its lease ended, as ${cause}`;
  }

  #lossError(why: string): LockLostError {
    return new LockLostError(`The lock ${quote(this.claim.name)} was lost: ${why}`);
  }
}
