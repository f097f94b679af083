import type { Command } from "../clients/source.js";
import { type Claim, Grant, renewal, renewedLease, safeEnd } from "../grant.js";
import type { Terms } from "../options.js";
import type { Session } from "../session.js";
import { after, backoff, ignore, now, sleep } from "../time.js";
import { Fault, integer } from "../transport/fault.js";
import type { Link } from "../transport/link.js";
import type { Waiter, WaitingRoom } from "./room.js";
import type { Wait } from "./wait.js";

/** How long a call blocks, and how often a place is refreshed. So a dead server or a lost message is noticed. */
const ROUND_MS = 2000;
const SHORTEST_ROUND_MS = 100;
const KEEP_PLACE_MS = 3 * ROUND_MS;
/** It only bridges two calls. The place of a process that has died holds up the queue for this long. */
const KEEP_BLOCKED_PLACE_MS = 1500;
/** What a blocked call is given to reach the server before its CANCEL is sent on another connection. */
const HEAD_START_MS = 50;
const LONGEST_BACKOFF_MS = 500;
/** So many grants may run out on their way here before the lease is taken to be too short. */
const MAX_STALE_GRANTS = 3;

/** One request for one or more locks. */
export interface Request {
  readonly session: Session;
  readonly terms: Terms;
  readonly wait: Wait;
}

/** Takes one lock under a token of its own, with at most one call under way. */
export class Attempt implements Waiter, Claim {
  readonly session: Session;
  readonly terms: Terms;
  readonly name: string;
  readonly key: string;
  readonly token: string;
  wantsLane = false;

  readonly #wait: Wait;
  readonly #until: number;
  readonly #holding: readonly Grant[];
  readonly #isFirstTry: boolean;
  #room: WaitingRoom | undefined;
  #lane: Link | undefined;
  #blockedAt = 0;
  #wake: (() => void) | undefined;
  #isHinted = false;
  /** Its slot is moving, and a lane would not be let in. */
  #isRedirected = false;
  /** The server may have a place or a hold for the token. */
  #mayBeKnown = false;

  /** Without `holding`, it only tries. */
  constructor({ session, terms, wait }: Request, name: string, holding?: readonly Grant[]) {
    this.session = session;
    this.terms = terms;
    this.name = name;
    this.key = session.keyPrefix + name;
    this.token = session.newToken();
    this.#wait = wait;
    this.#until = holding ? wait.until : 0;
    this.#holding = holding ?? [];
    this.#isFirstTry = !holding;
  }

  /** Resolves to `null` if the lock stayed busy, or the wait was abandoned. Unless it is granted, it leaves nothing. */
  async run(): Promise<Grant | null> {
    let grant: Grant | null = null;
    this.#wait.onAbandon(this.#onAbandon);
    try {
      grant = await this.#waitForGrant();
      return grant;
    } finally {
      this.#wait.offAbandon(this.#onAbandon);
      this.#returnLane();
      this.#room?.leave(this);
      if (!grant && this.#mayBeKnown) await this.#cancel();
    }
  }

  hint(): void {
    this.#isHinted = true;
    this.#wake?.();
  }

  lend(lane: Link): void {
    this.#lane = lane;
    this.#wake?.();
  }

  async #waitForGrant(): Promise<Grant | null> {
    const wait = this.#wait;
    let failures = 0;
    let staleGrants = 0;
    while (!wait.isAbandoned) {
      const sentAt = now();
      const leftMs = this.#until - sentAt;
      const lane = this.#lane;
      this.#isHinted = false;
      try {
        const reply = await (lane ? this.#block(lane, leftMs) : this.#ask(leftMs > 0));
        this.#mayBeKnown ||= reply !== null || leftMs > 0;
        this.#returnLane();
        if (wait.isAbandoned) break;
        if (reply !== null) {
          const grant = this.#isUsable(sentAt) ? this.#grant(reply, sentAt) : await this.#confirm(integer(reply));
          if (grant) return grant;
          if (++staleGrants < MAX_STALE_GRANTS) continue;
          throw new Fault("refused", `its lease of ${this.terms.leaseMs} ms ends before the grant can be used`);
        }
        wait.obstacle = undefined;
        failures = 0;
        if (now() >= this.#until) break;
        // A blocked call kept the place only briefly.
        await this.#park(lane ? 0 : this.#refreshMs());
        if (now() >= this.#until) break;
      } catch (error) {
        const fault = Fault.from(error);
        this.#returnLane();
        this.#mayBeKnown ||= fault.kind === "unanswered";
        if (!fault.isPassing) throw fault;
        wait.obstacle = fault;
        // The request's later locks must not stay held while it waits for this one's node.
        if (this.#isFirstTry && now() < wait.until) break;
        if (!wait.isAbandoned) await this.#pause(backoff(++failures, LONGEST_BACKOFF_MS));
      }
    }
    return null;
  }

  #ask(keepsPlace: boolean): Promise<unknown> {
    if (!keepsPlace) return this.session.send(this.key, ["LOCK.ACQUIRE", this.key, this.token, ...this.terms.words]);
    return this.session.router.route(this.key, (server, asking) => {
      if (this.#room !== server.room) this.#room?.leave(this);
      this.#room = server.room;
      this.#isRedirected = asking;
      return server.send(this.#keepingPlace(server.room, KEEP_PLACE_MS), asking);
    });
  }

  #block(lane: Link, leftMs: number): Promise<unknown> {
    // BLOCK 0 would have no limit.
    const blockMs = Math.max(1, Math.ceil(Math.min(leftMs, ROUND_MS)));
    // A lane only comes from the room.
    const command = this.#keepingPlace(this.#room as WaitingRoom, KEEP_BLOCKED_PLACE_MS);
    this.#blockedAt = now();
    return lane.send([...command, "BLOCK", `${blockMs}`], blockMs);
  }

  #keepingPlace(room: WaitingRoom, keepMs: number): Command {
    const command: [string, ...string[]] = ["LOCK.ACQUIRE", this.key, this.token, ...this.terms.words];
    command.push("KEEPPLACE", `${keepMs}`, "NOTIFY", room.enter(this));
    for (const grant of this.#holding) if (!grant.isReleased) command.push("HOLDING", grant.token);
    return command;
  }

  /** A hold that the server begins for this place lasts no longer than the lease, and must be found in time. */
  #refreshMs(): number {
    return Math.max(SHORTEST_ROUND_MS, Math.min(ROUND_MS, this.terms.leaseMs / 2));
  }

  async #park(refreshMs: number): Promise<void> {
    const paused = this.#pause(Math.min(refreshMs, this.#until - now()));
    this.wantsLane = !this.#isRedirected;
    this.#room?.park(this);
    if (this.#isHinted) this.#wake?.();
    await paused;
  }

  #pause(ms: number): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = () => {
        clearTimeout(timer);
        this.#wake = undefined;
        this.wantsLane = false;
        resolve();
      };
      const timer = after(ms, this.#wake);
    });
  }

  #returnLane(): void {
    if (this.#lane) this.#room?.giveBack(this.#lane);
    this.#lane = undefined;
  }

  /** A lease counts from when it was asked for, so little may be left after a call that blocked. */
  #isUsable(sentAt: number): boolean {
    const { leaseMs, minHoldMs, maxHoldMs } = this.terms;
    return !minHoldMs && !maxHoldMs && this.session.settings.replicas === 0 && now() - sentAt <= leaseMs / 10;
  }

  /** Only RENEW can say what is left of a maximum hold, and WAIT needs a write on its own connection. */
  async #confirm(fence: number): Promise<Grant | null> {
    const { session, key, token, terms } = this;
    try {
      if (terms.minHoldMs) {
        // This changes nothing. But if the server does not allow the minimum, the caller hears before the work.
        const words = ["DEPTH", "1", "FENCE", `${fence}`, "MINHOLD", `${terms.minHoldMs}`];
        await session.send(key, ["LOCK.RELEASE", key, token, ...words]);
      }
      const sentAt = now();
      const leaseMs = renewedLease(this, await session.sendReplicated(key, renewal(this, fence)));
      return this.#wait.isAbandoned ? null : this.#grant(fence, sentAt, leaseMs);
    } catch (error) {
      if (Fault.from(error).code === "NOTHELD") return null;
      throw error;
    }
  }

  #grant(reply: unknown, sentAt: number, leaseMs = this.terms.leaseMs): Grant | null {
    const fence = integer(reply);
    return now() < safeEnd(sentAt, leaseMs) ? new Grant(this, fence, sentAt, leaseMs) : null;
  }

  readonly #onAbandon = (): void => {
    if (this.#wake) this.#wake();
    else if (this.#lane) void this.#unblock();
    else void this.#cancel();
  };

  /** A CANCEL ends a blocked call, but may overtake one. So it is repeated, and the last follows that call's end. */
  async #unblock(): Promise<void> {
    const headStartMs = this.#blockedAt + HEAD_START_MS - now();
    if (headStartMs > 0) await sleep(headStartMs);
    while (this.#lane) {
      await this.#cancel();
      if (this.#lane) await sleep(HEAD_START_MS);
    }
  }

  /** A frozen server runs what it was sent when it thaws, so this goes on for as long as a hold or a place would last. */
  #cancel(): Promise<unknown> {
    const { session, key, token, terms } = this;
    const spanMs = Math.max(terms.leaseMs, KEEP_PLACE_MS);
    return session.bounded(session.insist(key, ["LOCK.CANCEL", key, token], spanMs)).catch(ignore);
  }
}
