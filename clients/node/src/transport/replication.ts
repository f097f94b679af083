import type { Command } from "../clients/source.js";
import type { Settings } from "../options.js";
import { Fault, integer } from "./fault.js";
import { type Dial, sendOn, Trunk } from "./trunk.js";

interface Write {
  readonly command: Command;
  readonly asking: boolean;
  readonly settle: (reply: Promise<unknown>) => void;
}

/**
 * Sends writes that count only once replicas have them. WAIT blocks its connection, so they have one of their own, and
 * all that gather during one WAIT share the next.
 */
export class Replication {
  readonly #trunk: Trunk;
  readonly #settings: Settings;
  #queue: Write[] = [];
  #isSending = false;

  constructor(dial: Dial, settings: Settings) {
    this.#trunk = new Trunk(dial);
    this.#settings = settings;
  }

  send(command: Command, asking: boolean): Promise<unknown> {
    return new Promise((settle) => {
      this.#queue.push({ command, asking, settle });
      if (!this.#isSending) void this.#drain();
    });
  }

  disconnect(): void {
    this.#trunk.disconnect();
  }

  async #drain(): Promise<void> {
    this.#isSending = true;
    while (this.#queue.length > 0) await this.#sendBatch(this.#queue.splice(0));
    this.#isSending = false;
  }

  #sendBatch(writes: Write[]): Promise<unknown> {
    const { replicas, timeoutMs } = this.#settings;
    // Short of the timeout, so that the caller hears of the replicas rather than of a silent server.
    const waitMs = Math.ceil(timeoutMs * 0.75);
    const link = this.#trunk.link();
    const sent = writes.map(({ command, asking, settle }) => ({ reply: sendOn(link, command, asking), settle }));
    const acknowledged = link.send(["WAIT", `${replicas}`, `${waitMs}`], waitMs).then((count) => {
      if (integer(count) < replicas) throw new Fault("unreplicated", `${count} of ${replicas} replicas acknowledged`);
    });
    for (const { reply, settle } of sent) settle(reply.then((value) => acknowledged.then(() => value)));
    return Promise.allSettled([acknowledged]);
  }
}
