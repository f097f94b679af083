import type { Command } from "./adapters/adapter.js";
import type { Link, Receiver } from "./link.js";
import { now } from "./time.js";

/** However many callers try again, a server that refuses connections is asked only this often. */
const RECONNECT_MS = 25;
const REFRESH_MS = 500;

/** The way of the commands, or of the polls: one link at a time, which is opened when it is needed. */
export class Channel {
  readonly #open: () => Link;
  #link: Link | undefined;
  /** During a refresh this is the new link, and after it the old one. */
  #spare: Link | undefined;
  #refreshedAt = -Infinity;

  constructor(open: () => Link) {
    this.#open = open;
  }

  get isStale(): boolean {
    return !this.#link?.fault && this.#link?.connection?.isStale?.() === true;
  }

  send(command: Command, receiver: Receiver): void {
    let link = this.#link;
    if (!link || (link.fault && (link.connection || now() - link.openedAt >= RECONNECT_MS))) {
      link = this.#link = this.#open();
    }
    link.send(command, receiver);
  }

  /** Finds the primaries again, on a new link. The old one serves until that is ready. Resolves to whether it did. */
  async refresh(): Promise<boolean> {
    const old = this.#link;
    if (!old?.connection || old.fault) return false;
    if ((this.#spare && !this.#spare.fault) || now() - this.#refreshedAt < REFRESH_MS) return false;
    this.#refreshedAt = now();
    const link = this.#open();
    this.#spare = link;
    await link.opened;
    if (this.#link !== old) link.close();
    if (link.fault) return false;
    [this.#link, this.#spare] = [link, old];
    old.retire();
    return true;
  }

  close(): void {
    this.#link?.close();
    this.#spare?.close();
    this.#link = undefined;
  }
}
