import { ignore, now } from "../time.js";
import type { Link } from "../transport/link.js";
import type { Dial } from "../transport/trunk.js";

/** Waiters do well without a lane, so a server that is short of connections is not pressed. */
const REDIAL_MS = 1000;

/** A bounded pool of connections for blocked calls. */
export class Lanes {
  readonly #dial: Dial;
  readonly #limit: number;
  readonly #onOpened: () => void;
  readonly #all = new Set<Link>();
  #idle: Link[] = [];
  #nextDialAt = 0;

  constructor(dial: Dial, limit: number, onOpened: () => void) {
    this.#dial = dial;
    this.#limit = limit;
    this.#onOpened = onOpened;
  }

  /** If none is idle, it may open one for later. */
  take(): Link | undefined {
    const lane = this.#idle.pop();
    if (!lane && this.#all.size < this.#limit && now() >= this.#nextDialAt) this.#open();
    return lane;
  }

  giveBack(lane: Link): void {
    if (!lane.fault) this.#idle.push(lane);
  }

  closeIdle(): void {
    for (const lane of this.#idle) lane.end();
  }

  close(): void {
    for (const lane of this.#all) lane.end();
  }

  #open(): void {
    this.#nextDialAt = Infinity;
    const lane = this.#dial(() => {
      this.#all.delete(lane);
      this.#idle = this.#idle.filter((other) => other !== lane);
      if (!lane.isReady) this.#nextDialAt = now() + REDIAL_MS;
    });
    this.#all.add(lane);
    lane.ready.then(() => {
      this.#nextDialAt = 0;
      this.giveBack(lane);
      this.#onOpened();
    }, ignore);
  }
}
