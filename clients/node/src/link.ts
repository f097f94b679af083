import { setMaxListeners } from "node:events";
import type { Adapter, Command, Connection } from "./adapters/adapter.js";
import { Fault, silence } from "./fault.js";
import { Table } from "./table.js";
import { clearInterval, now, setInterval } from "./time.js";

/** A timeout is counted in ticks of a timer, so that a stall of the event loop is not taken for a silent server. */
const TICKS = 10;

/** It hears once of each command's outcome. */
export interface Receiver {
  onReply(reply: unknown): void;
  onFault(fault: Fault): void;
}

/** A class, because V8 would learn to put an object literal in the old generation, where it keeps its call alive. */
class Pending {
  constructor(
    readonly sentAtTick: number,
    readonly receiver: Receiver,
  ) {}
}

/** One connection of the adapter, from its opening to its end, with a time limit on each reply. */
export class Link {
  readonly openedAt = now();
  /** It resolves when the link is ready, or has ended. */
  readonly opened: Promise<void>;
  /** It is set once the link is ready. */
  connection: Connection | undefined;
  /** Why it has ended, for commands that it did not send. */
  fault: Fault | undefined;

  readonly #adapter: Adapter;
  readonly #timeoutMs: number;
  readonly #onBreak: () => void;
  readonly #closer = new AbortController();
  readonly #pending = new Table<Pending>();
  #isRetired = false;
  #timer: NodeJS.Timeout | undefined;
  #tick = 0;
  #oldest: Pending | undefined;
  #oldestSinceTick = 0;

  constructor(adapter: Adapter, timeoutMs: number, onBreak: () => void) {
    this.#adapter = adapter;
    this.#timeoutMs = timeoutMs;
    this.#onBreak = onBreak;
    // Each node's socket listens.
    setMaxListeners(0, this.#closer.signal);
    this.opened = new Promise((resolve) => {
      const connecting = adapter.connect(this.#closer.signal, (error) => this.#break(error));
      this.#expect(connecting, {
        onReply: (connection) => {
          this.connection = connection as Connection;
          resolve();
        },
        onFault: (fault) => {
          this.close(fault);
          resolve();
        },
      });
    });
  }

  send(command: Command, receiver: Receiver): void {
    if (this.fault) receiver.onFault(this.fault);
    else if (this.connection) this.#expect(this.connection.send(command), receiver);
    else void this.opened.then(() => this.send(command, receiver));
  }

  /** Closes it when its commands have their replies. */
  retire(): void {
    this.#isRetired = true;
    if (this.#pending.size === 0) this.close();
  }

  close(reason = new Fault("unanswered", "the connection was closed")): void {
    if (this.fault) return;
    const { kind, message, code, cause } = reason;
    this.fault = kind === "unanswered" ? new Fault("unavailable", message, code, { cause }) : reason;
    const unanswered = new Fault("unanswered", message, undefined, { cause });
    clearInterval(this.#timer);
    this.#closer.abort();
    for (const [id] of this.#pending.entries()) this.#fail(id, unanswered);
  }

  #break(error: unknown): void {
    if (this.fault) return;
    // In a Cluster the other nodes' sockets are still good.
    if (this.#adapter.topology !== "cluster") this.close(Fault.from(error, "unanswered"));
    if (this.connection && !this.#isRetired) this.#onBreak();
  }

  #expect(reply: Promise<unknown>, receiver: Receiver): void {
    this.#timer ??= setInterval(() => this.#onTick(), this.#timeoutMs / TICKS).unref();
    const id = this.#pending.add(new Pending(this.#tick, receiver));
    reply.then(
      (value) => this.#pending.take(id)?.receiver.onReply(value),
      (error) => {
        const fault = Fault.from(error, "unanswered");
        if (fault.code || this.#adapter.topology === "cluster") this.#fail(id, fault);
        else this.#break(fault);
      },
    );
  }

  #fail(id: number, fault: Fault): void {
    this.#pending.take(id)?.receiver.onFault(fault);
  }

  /** A command's time runs only while it is the oldest, since the server answers a long queue in order. */
  #onTick(): void {
    const [oldest] = this.#pending.values();
    this.#tick++;
    if (oldest !== this.#oldest) [this.#oldest, this.#oldestSinceTick] = [oldest, this.#tick];
    if (!oldest) {
      clearInterval(this.#timer);
      this.#timer = undefined;
      if (this.#isRetired) this.close();
    } else if (this.#tick - this.#oldestSinceTick >= TICKS) {
      const fault = silence(this.#timeoutMs);
      if (this.#isRetired) this.close(fault);
      else if (this.#adapter.topology !== "cluster") this.#break(fault);
      for (const [id, { sentAtTick }] of this.#pending.entries()) {
        if (this.#tick - sentAtTick > TICKS) this.#fail(id, fault);
      }
    }
  }
}
