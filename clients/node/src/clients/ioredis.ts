import type { Cluster, Redis, RedisOptions } from "ioredis";
import { ignore } from "../time.js";
import { type Connection, type Source, toPrefix, translate } from "./source.js";

/** Turns off all that would resend, delay or reshape a call. */
const PLAIN = {
  lazyConnect: true,
  retryStrategy: null,
  reconnectOnError: null,
  sentinelRetryStrategy: () => null,
  failoverDetector: false,
  maintNotifications: "disabled",
  role: "master",
  readOnly: false,
  monitor: false,
  // It needs a permission that the manual's ACL does not give. A call that comes too early is tried again.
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

export function fromIoredis(client: Redis | Cluster, timeoutMs: number): Source {
  return client.isCluster ? fromCluster(client as Cluster) : fromRedis(client as Redis, timeoutMs);
}

function fromRedis(client: Redis, timeoutMs: number): Source {
  let sentinels = client.options.sentinels;
  return {
    keyPrefix: toPrefix(client.options.keyPrefix),
    async create() {
      if (!sentinels) return duplicate(client, {});
      const asked = sentinels;
      const connection = duplicate(client, { sentinels, sentinelCommandTimeout: timeoutMs / 2 });
      // Unless this one connects, the next starts with another Sentinel: frozen ones could use up every attempt.
      sentinels = [...asked.slice(1), ...asked.slice(0, 1)];
      return {
        ...connection,
        async connect(onEnd) {
          await connection.connect(onEnd);
          sentinels = asked;
        },
      };
    },
  };
}

function fromCluster(cluster: Cluster): Source {
  // The client forgets its nodes while it cannot reach them.
  let known = cluster.nodes();
  function nodes(): Redis[] {
    if (cluster.status === "wait") cluster.connect().catch(ignore);
    const present = cluster.nodes();
    if (present.length > 0) known = present;
    return known;
  }
  return {
    keyPrefix: toPrefix(cluster.options.keyPrefix),
    async create(address) {
      // A node can have a password of its own.
      const same = nodes().find(({ options }) => options.host === address?.host && options.port === address?.port);
      const model = same ?? known[0];
      if (!model) throw new Error("the Cluster client knows no node");
      return duplicate(model, { ...address });
    },
    cluster: {
      seeds: () => nodes().flatMap(({ options: { host, port } }) => (host && port ? [{ host, port }] : [])),
      translate: (announced) => translate(cluster.options.natMap, announced),
    },
  };
}

function duplicate(model: Redis, options: RedisOptions): Connection {
  const client = model.duplicate({ ...options, ...PLAIN });
  return {
    async connect(onEnd) {
      client.on("error", onEnd).on("end", () => onEnd(new Error("the connection was closed")));
      await client.connect();
      client.stream.unref();
      // Version 5 does not wait for its own SELECT, and goes on in database 0 if that fails.
      if (client.options.db) await client.select(client.options.db);
    },
    send(command) {
      // ioredis would write each command at once. This way those that are made together share a write.
      const { stream } = client;
      if (!stream.writableCorked) {
        stream.cork();
        process.nextTick(() => stream.uncork());
      }
      return client.call(...command);
    },
    subscribe(channel, onMessage) {
      return client.on("message", (_channel, message) => onMessage(message)).subscribe(channel);
    },
    destroy() {
      if (client.status === "end") return;
      client.disconnect();
      client.stream?.destroy();
    },
  };
}
