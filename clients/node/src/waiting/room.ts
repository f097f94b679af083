import type { Settings } from "../options.js";
import { after } from "../time.js";
import type { Link } from "../transport/link.js";
import type { Dial } from "../transport/trunk.js";
import { Lanes } from "./lanes.js";
import { Subscription } from "./subscription.js";

export interface Waiter {
  readonly key: string;
  readonly token: string;
  /** It has a place, no call under way, and could block. */
  readonly wantsLane: boolean;
  /** Its turn may have come. */
  hint(): void;
  /** It must give the lane back. */
  lend(lane: Link): void;
}

/** So many of a lock's waiters block. The first takes the next grant, and the others cover while a lane is passed on. */
const FRONT = 3;
const IDLE_MS = 60_000;

/**
 * This process's waiters on one server. Each keeps a place in the server's queue, and is told of its turn by a message.
 * Those at the front also block, on a connection called a lane, so that a release reaches them in one round trip.
 * The server decides who gets a lock: this only decides how each one hears of it.
 */
export class WaitingRoom {
  readonly #subscription: Subscription;
  readonly #lanes: Lanes;
  readonly #byToken = new Map<string, Waiter>();
  /** By key, in order of arrival. */
  readonly #lines = new Map<string, Set<Waiter>>();
  /** Keys that may have use for a lane, in the order in which they get one. */
  readonly #hungry = new Set<string>();
  #sharing: NodeJS.Immediate | undefined;
  #idleness: NodeJS.Timeout | undefined;

  constructor(dial: Dial, settings: Settings) {
    this.#lanes = new Lanes(dial, settings.lanes, () => this.#share());
    this.#subscription = new Subscription(dial, settings.labelPrefix, {
      isWaiting: () => this.#lines.size > 0,
      onTurn: (token) => this.#byToken.get(token)?.hint(),
      onSubscribed: () => {
        for (const waiter of this.#byToken.values()) waiter.hint();
      },
    });
  }

  /** Comes before the call that takes a place, since the message can overtake its reply. Returns the NOTIFY name. */
  enter(waiter: Waiter): string {
    this.#byToken.set(waiter.token, waiter);
    return this.#subscription.name;
  }

  /** The server has given it a place. */
  park(waiter: Waiter): void {
    this.#lines.set(waiter.key, (this.#lines.get(waiter.key) ?? new Set<Waiter>()).add(waiter));
    this.#subscription.open();
    this.#hungry.add(waiter.key);
    this.#share();
  }

  giveBack(lane: Link): void {
    this.#lanes.giveBack(lane);
    this.#shareSoon();
  }

  leave(waiter: Waiter): void {
    this.#byToken.delete(waiter.token);
    const line = this.#lines.get(waiter.key);
    if (!line?.delete(waiter)) return;
    if (line.size > 0) {
      this.#hungry.add(waiter.key);
      this.#shareSoon();
      return;
    }
    this.#lines.delete(waiter.key);
    this.#hungry.delete(waiter.key);
    this.#idleness ??= after(IDLE_MS, () => {
      this.#idleness = undefined;
      if (this.#lines.size === 0) this.disconnect();
    });
    this.#idleness.refresh();
  }

  /** Replaces the connections that have no call under way to find out that they are dead. */
  distrust(): void {
    this.#lanes.closeIdle();
    this.#subscription.drop();
  }

  disconnect(): void {
    clearTimeout(this.#idleness);
    this.#idleness = undefined;
    this.#lanes.close();
    this.#subscription.close();
  }

  /** A new holder's work starts first. */
  #shareSoon(): void {
    this.#sharing ??= setImmediate(() => {
      this.#sharing = undefined;
      this.#share();
    });
  }

  #share(): void {
    for (const key of this.#hungry) {
      const waiter = this.#nextToBlock(key);
      const lane = waiter && this.#lanes.take();
      if (waiter && !lane) return;
      this.#hungry.delete(key);
      if (!lane) continue;
      // To the back, where this loop meets it again.
      this.#hungry.add(key);
      waiter.lend(lane);
    }
  }

  #nextToBlock(key: string): Waiter | undefined {
    let rank = 0;
    for (const waiter of this.#lines.get(key) ?? []) {
      if (waiter.wantsLane) return waiter;
      if (++rank === FRONT) break;
    }
    return undefined;
  }
}
