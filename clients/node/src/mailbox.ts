import { randomBytes } from "node:crypto";
import type { Command } from "./adapters/adapter.js";
import { Fault } from "./fault.js";
import { Table } from "./table.js";
import { backoff, now, sleep } from "./time.js";

/** It is short, because in a Cluster a redirected poll waits behind that node's own. */
export const POLL_MS = 1000;
/** Lets the refresh that NOMAILBOX starts go first. */
const RESEND_MS = 50;

export interface Answer {
  readonly reply: unknown;
  /** When the command that brought it was sent. */
  readonly sentAt: number;
  /** From a box: how long after `sentAt` the lease ends. */
  readonly leaseMs?: number;
}

/** A call whose answer may come through a box. */
export interface Recipient {
  readonly key: string;
  /** Where it waits, once it has been told LATER. */
  readonly box: Box | undefined;
  deliver(outcome: Answer | Fault): void;
}

type Entry = [number: number, id: string, reply: number | string | null, leaseMs: number];

export interface Box {
  /** It only routes the poll. */
  key: string;
  /** How many recipients wait in it. */
  waiting: number;
}

/** Polls each box that the servers name, and hands out its answers. */
export class Mailbox {
  readonly name = randomBytes(12).toString("base64url");
  /** A call is added before it is sent, since its answer can overtake its LATER. */
  readonly recipients = new Table<Recipient>();
  readonly #send: (poll: Command) => Promise<unknown>;
  readonly #boxes = new Map<string, Box>();

  constructor(send: (poll: Command) => Promise<unknown>) {
    this.#send = send;
  }

  /** Has the box polled, and counts one more recipient in it. */
  join(name: string, key: string): Box {
    let box = this.#boxes.get(name);
    if (!box) {
      box = { key, waiting: 0 };
      this.#boxes.set(name, box);
      void this.#poll(name, box);
    }
    box.key = key;
    box.waiting++;
    return box;
  }

  /** It goes on until a poll comes back empty, so that the next answer finds one waiting. */
  async #poll(name: string, box: Box): Promise<void> {
    let after = 0;
    for (let failures = 0; ; ) {
      try {
        const sentAt = now();
        const entries = (await this.#send(["LOCK.POLL", box.key, name, `${after}`, `${POLL_MS}`])) as Entry[];
        failures = 0;
        if (entries.length === 0 && box.waiting === 0) break;
        for (const [number, id, reply, leaseMs] of entries) {
          after = number;
          // An id is unknown if its call was given up, and so cancelled, or if its answer has come before.
          this.recipients
            .get(Number(id))
            ?.deliver(typeof reply === "string" ? Fault.from(reply) : { reply, sentAt, leaseMs });
        }
      } catch (error) {
        const fault = Fault.from(error);
        const isGone = fault.code === "NOMAILBOX";
        if (box.waiting > 0) await sleep(isGone ? RESEND_MS : backoff(++failures));
        if (fault.isTemporary && !isGone && box.waiting > 0) continue;
        for (const recipient of this.recipients.values()) if (recipient.box === box) recipient.deliver(fault);
        break;
      }
    }
    this.#boxes.delete(name);
  }
}
