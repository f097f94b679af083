import { randomUUID } from "node:crypto";
import { after } from "../time.js";
import type { Link } from "../transport/link.js";
import type { Dial } from "../transport/trunk.js";

const RETRY_MS = 250;
const RETRY_REFUSED_MS = 60_000;

export interface Audience {
  isWaiting(): boolean;
  onTurn(token: string): void;
  /** Messages may have been missed until now. */
  onSubscribed(): void;
}

/** The channel on which one server says whose turn has come. */
export class Subscription {
  /** For NOTIFY. */
  readonly name: string;
  readonly #dial: Dial;
  readonly #audience: Audience;
  #link: Link | undefined;
  #retry: NodeJS.Timeout | undefined;
  #wasRefused = false;

  constructor(dial: Dial, labelPrefix: string, audience: Audience) {
    this.name = labelPrefix + randomUUID();
    this.#dial = dial;
    this.#audience = audience;
  }

  open(): void {
    if (this.#link || this.#retry) return;
    const link = this.#dial(() => this.#retryLater(link));
    this.#link = link;
    link
      .subscribe(`__lock__:${this.name}`, this.#audience.onTurn)
      .then(this.#audience.onSubscribed, link.end.bind(link));
  }

  /** It opens again if anybody is waiting. */
  drop(): void {
    this.#link?.end();
  }

  close(): void {
    this.drop();
    clearTimeout(this.#retry);
    this.#retry = undefined;
  }

  #retryLater({ fault }: Link): void {
    const isRefused = fault?.code === "NOPERM";
    if (isRefused && !this.#wasRefused) {
      this.#wasRefused = true;
      const advice = "Waiters may be served late: give the Redis user +subscribe and &__lock__:*";
      process.emitWarning(`${advice} (${fault.message})`, "RedisLockWarning");
    }
    this.#link = undefined;
    this.#retry = after(isRefused ? RETRY_REFUSED_MS : RETRY_MS, () => {
      this.#retry = undefined;
      if (this.#audience.isWaiting()) this.open();
    });
  }
}
