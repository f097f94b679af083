import { isDeepStrictEqual } from "node:util";
import type { RedisClientOptions, RedisClientType, RedisClusterType, RedisSentinelType } from "redis";
import { Fault } from "../fault.js";
import { clearInterval, ignore, setInterval, sleep } from "../time.js";
import type { Adapter, Connection } from "./adapter.js";

type Client = RedisClientType;
type Cluster = RedisClusterType;
type Sentinel = RedisSentinelType;
type Address = { host: string; port: number };

/** Turns off all that would resend, delay or reshape a command. */
const PLAIN = {
  // It has been parsed into the other options, and would override another node's address.
  url: undefined,
  RESP: 2,
  maintNotifications: "disabled",
  clientSideCache: undefined,
  emitInvalidate: false,
  commandOptions: { timeout: undefined },
  commandsQueueMaxLength: undefined,
  readonly: false,
};
/** How long the user's Sentinel client is given to lend its connection. */
const LEND_MS = 50;

export function isNodeRedis(client: object): client is Client | Cluster | Sentinel {
  // Version 4 has no `destroy`, and a pool has neither of the last two.
  return "isOpen" in client && "destroy" in client && ("duplicate" in client || "getMasterNode" in client);
}

export function fromNodeRedis(client: Client | Cluster | Sentinel, timeoutMs: number): Adapter {
  if ("masters" in client || "getMasterNode" in client) {
    // These two have no public way to read their prefix.
    const common = { keyPrefix: client._keyPrefix, isClosed: () => !client.isOpen };
    if ("masters" in client) return { ...common, topology: "cluster", connect: toCluster(client, timeoutMs) };
    return { ...common, topology: "sentinel", connect: toSentinel(client) };
  }
  return {
    topology: "single",
    keyPrefix: client.options.keyPrefix,
    // One that was never connected will do.
    isClosed: () => !client.isOpen && client.socketEpoch > 0,
    connect: (signal, onBreak) => connect(client, undefined, signal, onBreak),
  };
}

async function connect(
  model: Client,
  address: Address | undefined,
  signal: AbortSignal,
  onBreak: (error: unknown) => void,
): Promise<Connection> {
  const copy = model.duplicate({ ...plainOptions(model, signal, address), pingInterval: 0 } as object);
  destroyOn(signal, copy);
  // node-redis's own timer for this would keep the process alive.
  if (model.options.pingInterval) {
    const timer = setInterval(() => copy.ping().catch(ignore), model.options.pingInterval).unref();
    signal.addEventListener("abort", () => clearInterval(timer));
  }
  copy.on("error", onBreak).unref();
  await copy.connect();
  return { send: (command) => copy.sendCommand(command) };
}

/** It connects to the primary that the user's client has. A copy of that client would wait for ever on a frozen Sentinel. */
function toSentinel(sentinel: Sentinel): Adapter["connect"] {
  if (!sentinel.duplicate) throw new TypeError("Locks needs node-redis 6 or later for Sentinel");
  let model: Promise<Client> | undefined;
  let search: Promise<unknown> | undefined;
  let primary: Address | undefined;
  // While the user's client reconnects it names none, and its last one is used.
  const findPrimary = () => (primary = sentinel.getMasterNode() ?? primary);
  return async (signal, onBreak) => {
    // Any command makes a client that has lost its primary ask the Sentinels.
    if (!sentinel.getMasterNode()) search ??= Promise.allSettled([sentinel.ping()]).then(() => (search = undefined));
    model ??= primaryClientOf(sentinel).catch((error) => {
      model = undefined;
      throw error;
    });
    const [client, address] = [await model, findPrimary()];
    const isStale = () => !isDeepStrictEqual(findPrimary(), address);
    return { ...(await connect(client, address, signal, onBreak)), isStale };
  };
}

/** There is no public way to read the options that a Sentinel client has for its nodes. */
async function primaryClientOf(sentinel: Sentinel): Promise<Client> {
  const borrow = (lender: Sentinel) => lender._execute(false, async (primary) => primary as unknown as Client);
  const borrowed = borrow(sentinel);
  if (await Promise.race([borrowed, sleep(LEND_MS)])) return borrowed;
  // Its connection is lent out, perhaps to the caller, inside `use()`.
  const node = sentinel.getSentinelNode();
  const copy = sentinel.duplicate({ ...(node && { sentinelRootNodes: [node] }), maxCommandRediscovers: 0 });
  const connected = copy.on("error", ignore).connect();
  const copied = connected.then(borrow).finally(() => copy.destroy());
  return Promise.race([borrowed, copied]);
}

function toCluster(cluster: Cluster, timeoutMs: number): Adapter["connect"] {
  let model: Client | undefined;
  let known: Client[] = [];
  let haveSeedsFailed = false;
  return async (signal, onBreak) => {
    const { masters } = cluster;
    model ??= clientsOf(cluster)[0];
    const anyMaster = masters[Math.floor(Math.random() * masters.length)];
    model ??= anyMaster && ((await cluster.nodeClient(anyMaster)) as unknown as Client);
    if (!model) throw new Error("the Cluster client knows no node");
    // The limits move the search on from a frozen node.
    const limits = { connectTimeout: timeoutMs / 2, socketTimeout: timeoutMs / 2 };
    const sockets = [...known, ...clientsOf(cluster)].map(({ options }) => options.socket as Address);
    const seeds = new Map(sockets.map(({ host, port }) => [`${host}:${port}`, { socket: { host, port, ...limits } }]));
    // For options that differ from the last ones, even in order, node-redis spends 30 ms on building a class.
    const rootNodes = [...seeds.keys()].sort().map((name) => seeds.get(name));
    // After the known nodes have failed, the configured ones are tried once.
    const usesSeeds = seeds.size > 0 && !haveSeedsFailed;
    const copy = cluster.duplicate({
      ...PLAIN,
      defaults: plainOptions(model, signal),
      ...(usesSeeds && { rootNodes }),
      minimizeConnections: true,
    } as object);
    destroyOn(signal, copy);
    let cause: unknown;
    const connected = new WeakSet<object>();
    copy.on("error", (error) => (cause = error));
    copy.on("node-ready", (node) => {
      connected.add(node);
      known = clientsOf(copy);
    });
    copy.on("node-error", (error, node) => connected.delete(node) && onBreak(error));
    await copy.connect().catch((error) => {
      haveSeedsFailed = usesSeeds;
      throw cause ?? error;
    });
    haveSeedsFailed = false;
    return { send: (command) => copy.sendCommand(command[1], false, command).catch(markUnsent) };
  };
}

/** A node's client stays closed after its socket has broken, and sends nothing. */
function markUnsent(error: Error): never {
  throw error.message === "The client is closed" ? new Fault("unavailable", "the connection was closed") : error;
}

function clientsOf({ masters, replicas }: Cluster): Client[] {
  return [...masters, ...replicas].flatMap(({ client }) => (client as unknown as Client | undefined) ?? []);
}

function plainOptions({ options }: Client, signal: AbortSignal, address?: Address): object {
  const socket = { ...options.socket, ...address, signal, reconnectStrategy: false, socketTimeout: undefined };
  return { ...options, ...PLAIN, socket, credentialsProvider: namingFailures(options.credentialsProvider) };
}

/** A provider's own error could pass for the server's, and end a wait. */
function namingFailures(provider: RedisClientOptions["credentialsProvider"]): typeof provider {
  const ask = <T>(question: () => Promise<T>): Promise<T> =>
    Promise.resolve()
      .then(question)
      .catch((error) => Promise.reject(new Error(`the credentials provider failed: ${error}`)));
  if (provider?.type !== "streaming-credentials-provider") {
    return provider && { type: provider.type, credentials: () => ask(() => provider.credentials()) };
  }
  return {
    type: provider.type,
    subscribe: (listener) => ask(() => provider.subscribe(listener)),
    onReAuthenticationError: (error) => provider.onReAuthenticationError(error),
  };
}

function destroyOn(signal: AbortSignal, copy: { destroy(): unknown }): void {
  signal.throwIfAborted();
  signal.addEventListener("abort", () => {
    try {
      copy.destroy();
    } catch {
      // Version 5 throws if a socket has closed by itself. The signal closes the others.
    }
  });
}
