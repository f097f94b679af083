import * as net from "node:net";
import * as tls from "node:tls";
import type { Cluster, Redis, RedisOptions, SentinelAddress } from "ioredis";
import { setImmediate } from "../time.js";
import type { Adapter, Command, Connection } from "./adapter.js";

/** Turns off all that would resend, delay or reshape a command. */
const PLAIN = {
  lazyConnect: true,
  retryStrategy: null,
  reconnectOnError: null,
  sentinelRetryStrategy: () => null,
  failoverDetector: false,
  maintNotifications: "disabled",
  role: "master",
  monitor: false,
  // It needs a permission that the manual's ACL does not give. A command that comes too early is sent again.
  enableReadyCheck: false,
  enableOfflineQueue: true,
  enableAutoPipelining: false,
  commandTimeout: undefined,
  socketTimeout: undefined,
  disconnectTimeout: 0,
  protocol: 2,
  replyMapping: "legacy",
  stringNumbers: false,
  keyPrefix: "",
  himportFieldsets: undefined,
} as const;

export function isIoredis(client: object): client is Redis | Cluster {
  return "status" in client && "callBuffer" in client && "duplicate" in client;
}

export function fromIoredis(client: Redis | Cluster, timeoutMs: number): Adapter {
  const common = { keyPrefix: client.options.keyPrefix, isClosed: () => client.status === "end" };
  if (client.isCluster) return { ...common, topology: "cluster", connect: toCluster(client as Cluster, timeoutMs) };
  const redis = client as Redis;
  if (redis.options.sentinels) return { ...common, topology: "sentinel", connect: toSentinel(redis, timeoutMs) };
  return {
    ...common,
    topology: "single",
    connect: async (signal, onBreak) => connect(redis.duplicate(withConnector(redis.options, signal)), signal, onBreak),
  };
}

async function connect(copy: Redis, signal: AbortSignal, onBreak: (error: unknown) => void): Promise<Connection> {
  signal.addEventListener("abort", () => copy.status !== "end" && copy.disconnect());
  copy.on("error", (error) => onBreak(withoutPreamble(error)));
  copy.on("close", () => onBreak(new Error("the connection was closed")));
  // This waits for a reply, since a test's fake timers stop ioredis's events. And if its own SELECT fails, ioredis goes
  // on in database 0.
  await (copy.options.db ? copy.select(copy.options.db) : copy.hello()).catch((error) => {
    throw withoutPreamble(error);
  });
  copy.stream.unref();
  return {
    send(command) {
      batchWrites(copy.stream, command);
      return copy.call(...command);
    },
  };
}

function toSentinel(client: Redis, timeoutMs: number): Adapter["connect"] {
  let latestCopy = client;
  let skipped = 0;
  let usersPrimary: string | undefined;
  let usersFormerPrimary: string | undefined;
  return async (signal, onBreak) => {
    const known = [...sentinelsOf(client), ...sentinelsOf(latestCopy)];
    const all = [...new Map(known.map((sentinel) => [`${sentinel.host}:${sentinel.port}`, sentinel])).values()];
    const sentinels = [...all.slice(skipped % all.length), ...all.slice(0, skipped % all.length)];
    const copy = client.duplicate({ ...PLAIN, sentinels, sentinelCommandTimeout: timeoutMs / 2 });
    // The next copy starts behind those that failed: frozen ones could use up every attempt.
    latestCopy = copy.on("sentinelError", () => skipped++);
    function isStale(): boolean {
      const primary = client.options.role === "master" ? peerOf(client) : undefined;
      if (primary && primary !== usersPrimary) [usersFormerPrimary, usersPrimary] = [usersPrimary, primary];
      return usersFormerPrimary !== undefined && peerOf(copy) === usersFormerPrimary;
    }
    isStale();
    return { ...(await connect(copy, signal, onBreak)), isStale };
  };
}

/** A copy has only the configured Sentinels, which may be gone, and there is no public way to read the discovered ones. */
function sentinelsOf(client: Redis): Partial<SentinelAddress>[] {
  const { connector } = client as unknown as { connector: { sentinelIterator?: { sentinels: SentinelAddress[] } } };
  return connector.sentinelIterator?.sentinels ?? client.options.sentinels ?? [];
}

function peerOf({ status, stream }: Redis): string | undefined {
  return status === "ready" && stream.remotePort ? `${stream.remoteAddress}:${stream.remotePort}` : undefined;
}

function toCluster(cluster: Cluster, timeoutMs: number): Adapter["connect"] {
  let known: Redis[] = [];
  let haveSeedsFailed = false;
  return async (signal, onBreak) => {
    // After the known nodes have failed, the configured ones are tried once.
    const nodes = haveSeedsFailed ? [] : [...known, ...cluster.nodes()];
    const seeds = nodes.map(({ options: { host, port, username, password, tls } }) => {
      return { host, port, username, password, tls };
    });
    // ioredis reports only that a connection closed, which would hide a bad certificate.
    let socketError: unknown;
    const copy = cluster.duplicate(seeds, {
      ...PLAIN,
      redisOptions: withConnector(cluster.options.redisOptions, signal, (error) => (socketError = error)),
      clusterRetryStrategy: null,
      clusterNodeRetryStrategy: null,
      scaleReads: "master",
      shardedSubscribers: false,
      retryDelayOnMoved: 0,
      slotsRefreshInterval: 0,
      slotsRefreshTimeout: timeoutMs / 2,
    });
    signal.addEventListener("abort", () => copy.disconnect());
    const streams = new Set<Redis["stream"]>();
    copy.on("+node", (node: Redis) => {
      node.once("ready", () => {
        streams.add(node.stream.unref());
        node.once("close", () => streams.delete(node.stream) && onBreak(new Error("a connection was closed")));
      });
    });
    await new Promise((resolve, reject) => {
      copy.on("error", (error: Error & { lastNodeError?: Error }) => reject(socketError ?? error.lastNodeError));
      copy.connect().then(resolve, reject);
    }).catch((error) => {
      haveSeedsFailed = seeds.length > 0;
      throw error;
    });
    haveSeedsFailed = false;
    known = copy.nodes();
    routeByKey(copy);
    return {
      send(command) {
        for (const stream of streams) batchWrites(stream, command);
        return copy.call(...command);
      },
    };
  };
}

/**
 * ioredis does not know where our commands have their key. And it would resend them after more errors than
 * redirections, to any node: no option stops that for TRYAGAIN.
 */
function routeByKey(cluster: Cluster): void {
  const sendCommand = cluster.sendCommand.bind(cluster);
  cluster.sendCommand = (command) => {
    command.getKeys = () => [command.args[0] as string];
    const fail = command.reject;
    sendCommand(command);
    const redirect = command.reject;
    command.reject = (error) => (/^(MOVED|ASK) /.test(error.message) ? redirect(error) : fail(error));
    return command.promise;
  };
}

/** The default connector waits for `process.nextTick`, which Jest's fake timers stop. */
function withConnector(options: RedisOptions = {}, signal: AbortSignal, onError?: (error: Error) => void) {
  class Connector {
    #socket: net.Socket | undefined;
    constructor(readonly options: RedisOptions) {}
    check = () => true;
    disconnect = () => this.#socket?.destroy();
    async connect(): Promise<net.Socket> {
      const { path, host, port, family, tls: secure } = this.options;
      const address = { ...(path ? { path } : { host, port, family }), signal } as net.NetConnectOpts;
      this.#socket = secure ? tls.connect({ ...address, ...(secure as object) }) : net.connect(address);
      return this.#socket.on("error", (error) => onError?.(error)).unref();
    }
  }
  return { Connector, ...options, ...PLAIN } as object;
}

/**
 * ioredis would write each command at once. This way the commands that one batch of replies leads to share a write, and
 * the server runs them while the next batch is read. Renewals come from timers, so they wait for the end of the turn.
 */
function batchWrites(stream: Redis["stream"], [name]: Command): void {
  if (stream.writableCorked) return;
  stream.cork();
  const write = () => stream.uncork();
  if (name === "LOCK.RENEW") setImmediate(write);
  else void Promise.resolve().then(write);
}

/** A Sentinel's own error, such as for a wrong password, comes at the end of ioredis's. */
function withoutPreamble(error: Error): Error {
  const cause = /^All sentinels are unreachable.*? Last error: ([A-Z]{3,} .*)/.exec(error.message)?.[1];
  return cause ? new Error(`${cause} (from Sentinel)`) : error;
}
