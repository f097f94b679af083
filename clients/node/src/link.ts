import { setMaxListeners } from "node:events";
import type { Adapter, Command, Connection } from "./adapters/adapter.js";
import { Fault, silence } from "./fault.js";
import { clearInterval, ignore, now, setInterval } from "./time.js";

/** A timeout is counted in ticks of a timer, so that a stall of the event loop is not taken for a silent server. */
const TICKS = 10;

interface Pending {
  readonly sentAtTick: number;
  readonly reject: (fault: Fault) => void;
}

/** One connection of the adapter, from its opening to its end, with a time limit on each reply. It rejects with `Fault`s. */
export class Link {
  readonly openedAt = now();
  readonly ready: Promise<void>;
  /** It is set once the link is ready. */
  connection: Connection | undefined;
  /** Why it has ended, for commands that it did not send. */
  fault: Fault | undefined;

  readonly #adapter: Adapter;
  readonly #timeoutMs: number;
  readonly #onBreak: () => void;
  readonly #closer = new AbortController();
  readonly #pending = new Set<Pending>();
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
    this.ready = this.#limit(adapter.connect(this.#closer.signal, (error) => this.#break(error))).then(
      (connection) => {
        this.connection = connection;
      },
      (fault) => {
        this.close(fault);
        throw this.fault;
      },
    );
    this.ready.catch(ignore);
  }

  send(command: Command): Promise<unknown> {
    if (this.fault) return Promise.reject(this.fault);
    return this.connection ? this.#limit(this.connection.send(command)) : this.ready.then(() => this.send(command));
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
    const unanswered = this.connection ? new Fault("unanswered", message, undefined, { cause }) : reason;
    for (const { reject } of this.#pending) reject(unanswered);
    this.#pending.clear();
    clearInterval(this.#timer);
    this.#closer.abort();
  }

  #break(error: unknown): void {
    if (this.fault) return;
    // In a Cluster the other nodes' sockets are still good.
    if (this.#adapter.topology !== "cluster") this.close(Fault.from(error, "unanswered"));
    if (this.connection && !this.#isRetired) this.#onBreak();
  }

  #limit<T>(reply: Promise<T>): Promise<T> {
    this.#timer ??= setInterval(() => this.#onTick(), this.#timeoutMs / TICKS).unref();
    return new Promise((resolve, reject) => {
      const pending = { sentAtTick: this.#tick, reject };
      this.#pending.add(pending);
      reply.then(
        (value) => this.#pending.delete(pending) && resolve(value),
        (error) => {
          const fault = Fault.from(error, "unanswered");
          if (!fault.code && this.#adapter.topology !== "cluster") this.#break(fault);
          else if (this.#pending.delete(pending)) reject(fault);
        },
      );
    });
  }

  /** A command's time runs only while it is the oldest, since the server answers a long queue in order. */
  #onTick(): void {
    const [oldest] = this.#pending;
    this.#tick++;
    if (oldest !== this.#oldest) [this.#oldest, this.#oldestSinceTick] = [oldest, this.#tick];
    if (!oldest) {
      clearInterval(this.#timer);
      this.#timer = undefined;
      if (this.#isRetired) this.close();
    } else if (this.#tick - this.#oldestSinceTick >= TICKS) {
      const fault = silence(this.#timeoutMs);
      for (const pending of this.#pending) {
        if (this.#tick - pending.sentAtTick > TICKS && this.#pending.delete(pending)) pending.reject(fault);
      }
      if (this.#isRetired) this.close(fault);
      else if (this.#adapter.topology !== "cluster") this.#break(fault);
    }
  }
}
