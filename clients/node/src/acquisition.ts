import type { Command } from "./adapters/adapter.js";
import { Call } from "./call.js";
import { Fault, integer } from "./fault.js";
import { Lease, type Owner, renewal, safeEnd } from "./lease.js";
import type { Answer } from "./mailbox.js";
import type { Terms } from "./options.js";
import type { Session } from "./session.js";
import { ignore, LONGEST_TIMER_MS, now } from "./time.js";
import type { Wait } from "./wait.js";

/**
 * How long a cycle must last to be an error. A socket or a timer keeps the async context in which it was made, so a
 * request can seem to be nested in one that does not wait for it.
 */
const CYCLE_MS = 2000;
/** So many grants may run out on their way here before the lease is taken to be too short. */
const MAX_GRANTS = 3;
/** A frozen server runs what it was sent when it thaws, so a CANCEL is resent for this long. */
const CANCEL_MS = 60_000;

/** Takes one lock, under a token of its own. */
export class Acquisition implements Owner {
  readonly session: Session;
  readonly terms: Terms;
  readonly name: string;
  readonly key: string;
  readonly token: string;

  readonly #wait: Wait;
  readonly #call: Call;
  #copies = 0;
  /** The server has had a hold or a kept place for the token. */
  #isKnown = false;

  constructor(wait: Wait, name: string) {
    this.session = wait.session;
    this.terms = wait.terms;
    this.name = name;
    this.key = this.session.keyOf(name);
    this.token = this.session.newToken();
    this.#wait = wait;
    this.#call = new Call(this.session, this.key);
  }

  /** Asks once, for one of several locks. While the wait has time left, a node that is away counts as a busy lock. */
  try(): Promise<[Lease] | null> {
    const isLast = () => now() >= this.#wait.until;
    this.#call.mayResend = isLast;
    return this.run(0, [], true).catch((fault: Fault) =>
      fault.isTemporary && !isLast() ? null : Promise.reject(fault),
    );
  }

  /** Resolves to `null` if the lock stayed busy. Unless it is granted, it leaves nothing. */
  async run(until: number, holding: readonly Lease[], isRenewed: boolean): Promise<[Lease] | null> {
    const call = this.#call;
    if (this.#wait.isAbandoned) return null;
    this.#wait.calls.add(call);
    let lease: Lease | null = null;
    try {
      for (let grants = 0; grants < MAX_GRANTS; ) {
        const answer = await this.#ask(until, holding);
        if (answer.reply === null) {
          if (now() >= until) return null;
          continue;
        }
        this.#isKnown = true;
        const fence = integer(answer.reply);
        const needsCheck = this.terms.minHoldMs || this.terms.maxHoldMs;
        const validUntil = needsCheck ? await this.#check(fence, answer) : safeEnd(answer, this.terms.leaseMs);
        if (call.isAbandoned) return null;
        // Asking again lengthens a lease that was mostly spent on its way here.
        const leastMs = ++grants < MAX_GRANTS ? this.terms.leaseMs / 2 : 0;
        if (validUntil - now() > leastMs) {
          lease = new Lease(this, fence, validUntil, isRenewed);
          return [lease];
        }
      }
      throw new Fault("refused", `its lease of ${this.terms.leaseMs} ms ends before the grant can be used`);
    } finally {
      this.#wait.calls.delete(call);
      const cancelled = !lease && (this.#isKnown || call.isInDoubt) && this.#cancel();
      // A node that is away must not keep the caller waiting.
      if (cancelled && !call.obstacle?.isTemporary) await cancelled;
    }
  }

  #ask(until: number, holding: readonly Lease[]): Promise<Answer> {
    const asked = this.#call.send(() => this.#command(until, holding));
    if (holding.length === 0) return asked;
    return asked.catch(async (fault: Fault) => {
      if (fault.code !== "DEADLOCK") throw fault;
      this.#isKnown = true;
      const cycleEnd = Math.min(until, now() + CYCLE_MS);
      const answer = await this.#call.send(() => [...this.#command(cycleEnd, []), "KEEPPLACE", "1000"]);
      if (answer.reply !== null) return answer;
      // Only a call that would wait is checked for a cycle.
      return this.#call.send(() => this.#command(Math.max(until, now() + 10), holding));
    });
  }

  #command(until: number, holding: readonly Lease[]): Command {
    this.#copies++;
    const command: Command = ["LOCK.ACQUIRE", this.key, this.token, ...this.terms.words];
    const leftMs = Math.ceil(until - now());
    if (leftMs <= 0) return command;
    command.push("BLOCK", leftMs === Infinity ? "0" : `${Math.min(leftMs, LONGEST_TIMER_MS)}`);
    for (const lease of holding) if (!lease.isReleased) command.push("HOLDING", lease.owner.token);
    return command;
  }

  /** Returns the end of the lease, for a hold with a minimum or a maximum. */
  async #check(fence: number, grant: Answer): Promise<number> {
    const { key, token, terms } = this;
    try {
      // This changes nothing. But if the server does not allow the minimum, the caller hears before the work. It allows
      // one as long as the lease.
      if (terms.minHoldMs && terms.minHoldMs > terms.leaseMs) {
        const words = ["DEPTH", "1", "FENCE", `${fence}`, "MINHOLD", `${terms.minHoldMs}`];
        await this.#call.send(() => ["LOCK.RELEASE", key, token, ...words]);
      }
      // If an earlier copy began the hold, only RENEW can say what is left of its maximum.
      if (!terms.maxHoldMs || this.#copies === 1) return safeEnd(grant, terms.leaseMs);
      const answer = await this.#call.send(() => renewal(this, fence, terms.leaseMs));
      return safeEnd(answer, integer(answer.reply));
    } catch (error) {
      if (Fault.from(error).code === "NOTHELD") return 0;
      throw error;
    }
  }

  #cancel(): Promise<unknown> {
    const { session, key, token } = this;
    return new Call(session, key)
      .sendWithin(["LOCK.CANCEL", key, token], session.settings.timeoutMs, CANCEL_MS)
      .catch(ignore);
  }
}
