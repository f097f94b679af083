import { isUtf8 } from "node:buffer";
import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import type { Adapter, Command } from "./adapters/adapter.js";
import { Channel } from "./channel.js";
import { Fault } from "./fault.js";
import { Link, type Receiver } from "./link.js";
import { Mailbox, POLL_MS } from "./mailbox.js";
import type { Settings } from "./options.js";
import { Table } from "./table.js";
import { clearInterval, now, setInterval } from "./time.js";

const WATCH_MS = 500;
/** Proxies forget idle connections, and say nothing. */
const IDLE_MS = 60_000;
/** Errors that a new connection may not get, as it looks for the primaries and the credentials again. */
const CURED_BY_REFRESH = /^(READONLY|UNBLOCKED|MASTERDOWN|CLUSTERDOWN|NOMAILBOX|NOAUTH)$/;

/** What the requests of one `Locks` share: the connections, the mailbox, and a count of all that still needs them. */
export class Session {
  readonly settings: Settings;
  /** The client's. */
  readonly keyPrefix: string;
  readonly mailbox = new Mailbox((poll) => this.#poll(poll));
  readonly leases = new Table<{ renew(): unknown }>();
  readonly waits = new Table<{ abandon(reason: unknown): void }>();

  readonly #adapter: Adapter;
  readonly #commands: Channel;
  readonly #polls: Channel;
  readonly #tokenPrefix: string;
  /** It runs while there may be connections, and keeps the process alive while there are tasks. */
  #timer: NodeJS.Timeout | undefined;
  #tasks = 0;
  #usedAt = 0;
  #closing: Promise<void> | undefined;
  #onIdle: (() => void) | undefined;

  constructor(adapter: Adapter, settings: Settings) {
    this.#adapter = adapter;
    this.settings = settings;
    this.keyPrefix = adapter.keyPrefix?.toString() ?? "";
    if (Buffer.isBuffer(adapter.keyPrefix) && !isUtf8(adapter.keyPrefix)) {
      throw new TypeError("The client's keyPrefix must be UTF-8 text");
    }
    this.#tokenPrefix = `${settings.labelPrefix}${hostname()}:${process.pid}:`;
    const onBreak = () => {
      this.#refresh();
      this.#renewAll();
    };
    this.#commands = new Channel(() => new Link(adapter, settings.timeoutMs, onBreak));
    this.#polls = new Channel(() => new Link(adapter, settings.timeoutMs + POLL_MS, onBreak));
  }

  /** A lone surrogate is sent as U+FFFD, and Cluster clients would look for it in another slot. */
  keyOf(name: string): string {
    return (this.keyPrefix + this.settings.prefix + name).toWellFormed();
  }

  newToken(): string {
    return this.#tokenPrefix + randomUUID();
  }

  /** One attempt. */
  send(command: Command, receiver: Receiver, channel = this.#commands): void {
    // What is resent in the background must not open connections again.
    const refusal = this.#isIdle && this.refusal();
    if (refusal) {
      receiver.onFault(refusal);
      return;
    }
    this.#watch();
    channel.send(command, receiver);
  }

  /** Starts a refresh, if new connections may not meet this error. */
  diagnose(fault: Fault): Fault {
    const { topology } = this.#adapter;
    const { code, message } = fault;
    if (code === "MOVED" && topology !== "cluster") {
      return new Fault("refused", `it needs a Cluster client (${message})`);
    }
    // A primary that Sentinel has replaced has lost its replicas, so it answers TRYAGAIN.
    const mayBeReplaced = code === "TRYAGAIN" && topology === "sentinel";
    if (code ? mayBeReplaced || CURED_BY_REFRESH.test(code) : fault.isTemporary) this.#refresh();
    return fault;
  }

  /** Until `end`, the process stays alive and `close` waits. */
  begin(): void {
    if (this.#tasks++ === 0) this.#watch().ref();
  }

  end(): void {
    if (--this.#tasks > 0) return;
    this.#timer?.unref();
    this.#usedAt = now();
    this.#onIdle?.();
    if (this.#closing && this.#isIdle) this.#disconnect();
  }

  close(): Promise<void> {
    this.#closing ??= new Promise((resolve) => {
      this.#onIdle = resolve;
    });
    this.begin();
    for (const wait of this.waits.values()) wait.abandon(this.refusal());
    this.end();
    return this.#closing;
  }

  /** Why no wait may begin or go on. */
  refusal(): Fault | undefined {
    if (this.#closing) return new Fault("refused", "Locks is closed");
    if (this.#adapter.isClosed()) return new Fault("refused", "the client is closed: call its connect() first");
    return undefined;
  }

  get #isIdle(): boolean {
    return this.#tasks === 0 && this.leases.size === 0;
  }

  #poll(command: Command): Promise<unknown> {
    return new Promise((onReply, reject) => {
      this.send(command, { onReply, onFault: (fault) => reject(this.diagnose(fault)) }, this.#polls);
    });
  }

  #refresh(): void {
    void this.#polls.refresh();
    void this.#commands.refresh().then((isNew) => isNew && this.#adapter.topology !== "cluster" && this.#renewAll());
  }

  /** The server may have restarted or been replaced, so this finds the holds that it has lost. */
  #renewAll(): void {
    for (const lease of this.leases.values()) lease.renew();
  }

  #watch(): NodeJS.Timeout {
    this.#timer ??= setInterval(() => this.#onTick(), WATCH_MS).unref();
    return this.#timer;
  }

  #onTick(): void {
    const refusal = this.refusal();
    if (refusal) for (const wait of this.waits.values()) wait.abandon(refusal);
    if (this.#isIdle && (refusal || now() - this.#usedAt >= IDLE_MS)) this.#disconnect();
    else if (this.#commands.isStale || this.#polls.isStale) this.#refresh();
  }

  #disconnect(): void {
    clearInterval(this.#timer);
    this.#timer = undefined;
    this.#commands.close();
    this.#polls.close();
  }
}
