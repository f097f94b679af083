import type { Command } from "./adapters/adapter.js";
import { Call } from "./call.js";
import { LockLostError, quote, warn } from "./errors.js";
import { Fault } from "./fault.js";
import type { Answer } from "./mailbox.js";
import type { Terms } from "./options.js";
import type { Session } from "./session.js";
import { after, clearTimeout, ignore, now } from "./time.js";

const RETRY_MS = 10;

/** Who asks for which lock, and how. */
export interface Owner {
  readonly session: Session;
  readonly terms: Terms;
  readonly name: string;
  /** The name, after the prefixes. */
  readonly key: string;
  readonly token: string;
}

/** Until when a lease can be counted on. It allows 1% for the two clocks' drift, and 2 ms for their resolution. */
export function safeEnd({ sentAt, leaseMs }: Answer, directLeaseMs: number): number {
  return sentAt + (leaseMs ?? directLeaseMs) * 0.99 - 2;
}

export function renewal({ key, token }: Owner, fence: number, leaseMs: number): Command {
  return ["LOCK.RENEW", key, token, `${leaseMs}`, "FENCE", `${fence}`];
}

/** A third of the way through a lease, or a little earlier, so that renewals share a write. */
function nextRenewal(leaseStart: number, leaseMs: number): number {
  const stepMs = Math.min(Math.ceil(leaseMs / 60), 100);
  return Math.floor((leaseStart + leaseMs / 3) / stepMs) * stepMs;
}

/** Releases holds that no work was done under, so there is no minimum to keep and nothing to report. */
export function giveBack(leases: readonly Lease[] | null): Promise<unknown> {
  return Promise.all(leases?.map((lease) => lease.release().catch(ignore)) ?? []);
}

/** A hold on one lock, from its grant to its release: it renews the lease, and knows when that can have ended. */
export class Lease {
  readonly owner: Owner;
  readonly fence: number;
  isReleased = false;

  readonly #id: number;
  #validUntil: number;
  #renewAt: number;
  #isRenewed: boolean;
  #isInUse = false;
  #timer: NodeJS.Timeout | undefined;
  #timerAt = Infinity;
  /** The renewal that is under way. */
  #renewal: Call | undefined;
  #renewed: Promise<void> | undefined;
  #obstacle: Fault | undefined;
  #loss: LockLostError | undefined;
  #lossListeners: ((loss: LockLostError) => void)[] = [];

  /** Even a fixed lease can be renewed until `start`, while the request waits for its other locks. */
  constructor(owner: Owner, fence: number, validUntil: number, isRenewed: boolean) {
    this.owner = owner;
    this.fence = fence;
    this.#validUntil = validUntil;
    this.#renewAt = nextRenewal(validUntil - owner.terms.leaseMs, owner.terms.leaseMs);
    this.#isRenewed = isRenewed;
    this.#id = owner.session.leases.add(this);
    this.#schedule();
  }

  /** The work begins. */
  start(): void {
    this.#isInUse = true;
    if (!this.owner.terms.renew) this.stopRenewing();
  }

  stopRenewing(): void {
    this.#isRenewed = false;
  }

  /** It reads the clock, so it is right even before the timers have run after a stall. A loss is final. */
  loss(): LockLostError | undefined {
    if (!this.#loss && !this.isReleased && now() >= this.#validUntil) this.lose(this.#whyExpired());
    return this.#loss;
  }

  remainingMs(): number {
    return this.loss() || this.isReleased ? 0 : Math.max(0, this.#validUntil - now());
  }

  onLoss(listener: (loss: LockLostError) => void): void {
    if (this.#loss) listener(this.#loss);
    else this.#lossListeners.push(listener);
  }

  lose(why: string): LockLostError {
    if (this.#loss) return this.#loss;
    const loss = this.#lossError(why);
    // A call that was not awaited can be overtaken by the release, which is no loss.
    if (this.isReleased) return loss;
    this.#loss = loss;
    this.#stop();
    if (this.#isInUse) warn(loss.message);
    for (const listener of this.#lossListeners) listener(loss);
    return loss;
  }

  /** The outcome shows in the lease's state. If it is not being renewed, this only checks that the server still has it. */
  renew(): Promise<void> | undefined {
    if (this.remainingMs() === 0) return undefined;
    if (this.#renewal) return this.#renewed;
    const { session, terms, key } = this.owner;
    this.#renewal = new Call(session, key);
    this.#renewAt = nextRenewal(now() + 1, terms.leaseMs);
    this.#renewed = this.#renewal
      .send(() => renewal(this.owner, this.fence, this.#isRenewed ? terms.leaseMs : 1))
      .then(
        (answer) => this.#onRenewed(answer),
        (fault) => this.#onNotRenewed(fault),
      );
    return this.#renewed;
  }

  /** Rejects if the hold was lost. Without an answer, the command is resent for as long as the lease may last. */
  async release(): Promise<void> {
    const { session, terms, name, key, token } = this.owner;
    const loss = this.loss();
    this.isReleased = true;
    this.#stop();
    const minimum = this.#isInUse && terms.minHoldMs ? ["MINHOLD", `${terms.minHoldMs}`] : [];
    const command: Command = ["LOCK.RELEASE", key, token, "DEPTH", "0", "FENCE", `${this.fence}`, ...minimum];
    const call = new Call(session, key);
    try {
      // The limit leaves time for a second copy, on a new connection.
      await call.sendWithin(command, session.settings.timeoutMs * 1.5, terms.leaseMs);
    } catch (error) {
      if (loss || !this.#isInUse) throw loss ?? error;
      const fault = Fault.from(error);
      // After a restart or a failover, the server does not remember that the first copy released it.
      const isInDoubt = fault.isTemporary || (call.isInDoubt && fault.code === "NOTHELD");
      // The work was done under the lock, which opens by itself at worst. Only a minimum hold needs the server's word.
      if (isInDoubt && !terms.minHoldMs) return warn(`The release of ${quote(name)} is in doubt: ${fault.message}`);
      if (!fault.isLoss) throw fault.toError("release", name);
      const lateLoss = this.#lossError(`the server no longer had the hold (${fault.message})`);
      warn(lateLoss.message);
      throw lateLoss;
    }
    if (loss) throw loss;
  }

  #stop(): void {
    clearTimeout(this.#timer);
    this.#renewal?.abandon();
    this.owner.session.leases.take(this.#id);
  }

  #onRenewed(answer: Answer): void {
    const validUntil = typeof answer.reply === "number" ? safeEnd(answer, answer.reply) : 0;
    // With no time left, the key may only have moved. The next renewal tells.
    if (validUntil <= now()) this.#renewAt = now() + RETRY_MS;
    else if (!this.loss()) this.#validUntil = validUntil;
    this.#renewal = undefined;
    this.#obstacle = undefined;
    this.#schedule();
  }

  #onNotRenewed(fault: Fault): void {
    if (fault.isLoss) this.lose(`the server no longer has the hold (${fault.message})`);
    this.#renewAt = now() + this.owner.terms.leaseMs / 9;
    this.#renewal = undefined;
    this.#obstacle = fault;
    this.#schedule();
  }

  /** One timer serves for the next renewal and for the end of the lease. If it is early, it is set again. */
  #schedule(): void {
    const isOverdue = this.#renewal && this.#renewAt <= now() + 1;
    const at = this.#isRenewed && !isOverdue ? Math.min(this.#renewAt, this.#validUntil) : this.#validUntil;
    if (this.#loss || this.isReleased || at >= this.#timerAt) return;
    clearTimeout(this.#timer);
    this.#timerAt = at;
    this.#timer = after(at - now(), () => this.#onTimer());
  }

  #onTimer(): void {
    this.#timerAt = Infinity;
    if (this.#isRenewed && now() >= this.#renewAt - 1) void this.renew();
    if (!this.loss()) this.#schedule();
  }

  #whyExpired(): string {
    if (!this.#isRenewed) return this.owner.terms.renew ? "its hold was forgotten" : "its fixed lease has ended";
    const obstacle = this.#renewal?.obstacle ?? this.#obstacle;
    if (obstacle) return `its lease could not be renewed (${obstacle.message})`;
    const cause = this.#renewal ? "the server did not answer its renewal in time" : "the event loop was stalled";
    return this.owner.terms.maxHoldMs ? `its maximum hold has ended, or ${cause}` : `its lease ended, as ${cause}`;
  }

  #lossError(why: string): LockLostError {
    return new LockLostError(`The lock ${quote(this.owner.name)} was lost: ${why}`);
  }
}
