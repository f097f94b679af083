import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import type { Address, Command, Source } from "./clients/source.js";
import type { Settings } from "./options.js";
import { after, backoff, ignore, LONGEST_TIMER_MS, now, sleep } from "./time.js";
import { ClusterRouter } from "./transport/cluster.js";
import { Fault, silence } from "./transport/fault.js";
import { type Router, Server } from "./transport/server.js";

/** What the requests of one `Locks` share: the way to the servers, and the count of unfinished business. */
export class Session {
  readonly settings: Settings;
  readonly keyPrefix: string;
  readonly router: Router;
  readonly #tokenPrefix: string;
  /** No other timer or socket keeps the process alive, and this one only while there is business. */
  #keepAlive: NodeJS.Timeout | undefined;
  #business = 0;
  #onIdle: () => void = ignore;
  #isClosed = false;

  constructor(source: Source, settings: Settings) {
    this.settings = settings;
    this.keyPrefix = source.keyPrefix;
    this.#tokenPrefix = `${settings.labelPrefix}${hostname()}:${process.pid}:`;
    const create = async (address?: Address) => {
      if (this.#isClosed) throw new Fault("refused", "Locks is closed");
      return source.create(address);
    };
    const serverAt = (address?: Address) => new Server(() => create(address), settings);
    this.router = source.cluster ? new ClusterRouter(source.cluster, serverAt) : serverAt();
  }

  newToken(): string {
    return this.#tokenPrefix + randomUUID();
  }

  /** One attempt. */
  send(key: string, command: Command): Promise<unknown> {
    return this.router.route(key, (server, asking) => server.send(command, asking));
  }

  /** One attempt, which fails unless the replicas that the settings ask for have it too. */
  sendReplicated(key: string, command: Command): Promise<unknown> {
    if (this.settings.replicas === 0) return this.send(key, command);
    return this.router.route(key, (server, asking) => server.replication.send(command, asking));
  }

  /** Sends again after each passing fault, for `spanMs` and while `mayResend` agrees. */
  async insist(key: string, command: Command, spanMs: number, mayResend?: (fault: Fault) => boolean): Promise<unknown> {
    const until = now() + spanMs;
    for (let failures = 1; ; failures++) {
      try {
        return await this.send(key, command);
      } catch (error) {
        const fault = Fault.from(error);
        if (!fault.isPassing || mayResend?.(fault) === false || now() >= until) throw fault;
        await sleep(backoff(failures));
      }
    }
  }

  /** Counts as business, and settles, within one timeout. The task itself may go on. */
  bounded<T>(task: Promise<T>): Promise<T> {
    this.begin();
    return new Promise<T>((resolve, reject) => {
      let timer: NodeJS.Timeout | undefined;
      const finish = <V>(settle: (value: V) => void, value: V): void => {
        if (!timer) return;
        clearTimeout(timer);
        timer = undefined;
        settle(value);
        this.end();
      };
      timer = after(this.settings.timeoutMs, () => finish(reject, silence(this.settings.timeoutMs)));
      task.then(
        (value) => finish(resolve, value),
        (error) => finish(reject, error),
      );
    });
  }

  begin(): void {
    if (this.#business++ > 0) return;
    this.#keepAlive ??= setInterval(ignore, LONGEST_TIMER_MS);
    this.#keepAlive.ref();
  }

  end(): void {
    if (--this.#business > 0) return;
    this.#keepAlive?.unref();
    if (this.#isClosed) clearInterval(this.#keepAlive);
    this.#onIdle();
  }

  /** Lets the business finish first. */
  async close(): Promise<void> {
    while (this.#business > 0) {
      await new Promise<void>((resolve) => {
        this.#onIdle = resolve;
      });
    }
    this.#isClosed = true;
    clearInterval(this.#keepAlive);
    this.router.disconnect();
  }
}
