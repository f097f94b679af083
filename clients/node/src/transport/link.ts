import type { Command, Connection } from "../clients/source.js";
import { after, ignore, now } from "../time.js";
import { Fault, silence } from "./fault.js";

/** A connection, from dialling to its end. It ends when the server owes a reply and stays silent for a timeout. */
export class Link {
  /** Rejects with a `Fault`, as the calls do. */
  readonly ready: Promise<void>;
  isReady = false;
  /** Why it has ended. */
  fault: Fault | undefined;

  readonly #timeoutMs: number;
  readonly #onEnd: () => void;
  #connection: Connection | undefined;
  #failDial: (fault: Fault) => void = ignore;
  #owed = 0;
  #blockMs = 0;
  #silentSince = 0;
  #watchdog: NodeJS.Timeout | undefined;

  constructor(create: () => Promise<Connection>, timeoutMs: number, onEnd: () => void) {
    this.#timeoutMs = timeoutMs;
    this.#onEnd = onEnd;
    this.#expectReply(0);
    this.ready = new Promise((resolve, reject) => {
      this.#failDial = reject;
      this.#dial(create).then(resolve, (error) => this.end(error));
    });
    this.ready.catch(ignore);
  }

  /** `blockMs` is how long the server may rightly keep the reply back. */
  send(command: Command, blockMs = 0): Promise<unknown> {
    if (this.fault) return Promise.reject(unsent(this.fault));
    if (!this.isReady || !this.#connection) return this.ready.then(() => this.send(command, blockMs));
    this.#expectReply(blockMs);
    return this.#connection.send(command).then(this.#onReply, this.#onError);
  }

  async subscribe(channel: string, onMessage: (message: string) => void): Promise<void> {
    await this.ready;
    if (this.fault || !this.#connection) throw this.fault;
    this.#expectReply(0);
    await this.#connection.subscribe(channel, onMessage).then(this.#onReply, this.#onError);
  }

  /** Returns the fault of the calls that were under way. */
  end(reason: unknown = new Fault("unanswered", "the connection was closed")): Fault {
    if (this.fault) return this.fault;
    this.fault = Fault.from(reason, "unanswered");
    clearTimeout(this.#watchdog);
    if (!this.isReady) this.#failDial(unsent(this.fault));
    this.#connection?.destroy();
    this.#onEnd();
    return this.fault;
  }

  async #dial(create: () => Promise<Connection>): Promise<void> {
    this.#connection = await create();
    if (this.fault) return this.#connection.destroy();
    await this.#connection.connect((error) => this.end(error));
    this.#onReply(undefined);
    this.isReady = true;
  }

  readonly #onReply = (reply: unknown): unknown => {
    if (this.fault) throw this.#unanswered(this.fault);
    this.#noteReply();
    return reply;
  };

  readonly #onError = (error: unknown): never => {
    const fault = Fault.from(error, "unanswered");
    if (fault.code === undefined) throw this.#unanswered(this.end(fault));
    this.#noteReply();
    if (fault.isDismissal) this.end(fault);
    throw fault;
  };

  /** That one call was turned away does not mean that the others were. */
  #unanswered(fault: Fault): Fault {
    return fault.kind === "unavailable" ? new Fault("unanswered", fault.message) : fault;
  }

  #expectReply(blockMs: number): void {
    if (this.#owed++ === 0) this.#silentSince = now();
    this.#blockMs = Math.max(this.#blockMs, blockMs);
    this.#watchdog ??= after(this.#timeoutMs, this.#watch);
  }

  #noteReply(): void {
    if (--this.#owed === 0) this.#blockMs = 0;
    else this.#silentSince = now();
  }

  /** After a stall of the event loop, timers run before sockets are read. So this lets the replies in first. */
  readonly #watch = (): void => {
    setImmediate(() => {
      this.#watchdog = undefined;
      if (this.#owed === 0 || this.fault) return;
      const leftMs = this.#silentSince + this.#blockMs + this.#timeoutMs - now();
      if (leftMs > 0) this.#watchdog = after(leftMs, this.#watch);
      else this.end(silence(this.#timeoutMs));
    });
  };
}

function unsent(fault: Fault): Fault {
  if (fault.kind !== "unanswered") return fault;
  return new Fault("unavailable", fault.message, undefined, { cause: fault.cause });
}
