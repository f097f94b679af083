import type { Command } from "../clients/source.js";
import { ignore, now } from "../time.js";
import type { Link } from "./link.js";

export type Dial = (onEnd: () => void) => Link;

/** However many callers try again, a server that refuses connections is asked only this often. */
const REDIAL_MS = 25;

/** A connection that many calls share, and that is replaced when it has ended. */
export class Trunk {
  readonly #dial: Dial;
  readonly #onEnd: () => void;
  #link: Link | undefined;
  #dialledAt = 0;

  constructor(dial: Dial, onEnd: () => void = ignore) {
    this.#dial = dial;
    this.#onEnd = onEnd;
  }

  get isConnected(): boolean {
    return this.#link?.isReady === true && !this.#link.fault;
  }

  link(): Link {
    if (!this.#link || (this.#link.fault && (this.#link.isReady || now() - this.#dialledAt >= REDIAL_MS))) {
      this.#dialledAt = now();
      this.#link = this.#dial(this.#onEnd);
    }
    return this.#link;
  }

  disconnect(): void {
    this.#link?.end();
  }
}

/** `asking` follows a cluster's ASK. */
export function sendOn(link: Link, command: Command, asking: boolean): Promise<unknown> {
  if (asking) link.send(["ASKING"]).catch(ignore);
  return link.send(command);
}
