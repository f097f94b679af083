import type { Adapter } from "./adapter.js";
import { fromIoredis, isIoredis } from "./ioredis.js";
import { fromNodeRedis, isNodeRedis } from "./node-redis.js";

/**
 * The `Redis` or `Cluster` of ioredis or iovalkey, or what node-redis's `createClient`, `createCluster` or
 * `createSentinel` returns. It is described by its shape, so that only one of the packages has to be installed.
 */
export type RedisClient =
  { readonly status: string; duplicate(): unknown } | { readonly isOpen: boolean; destroy(): unknown };

export function toAdapter(client: unknown, timeoutMs: number): Adapter {
  if (client instanceof Promise) throw new TypeError("Locks needs a client, not a promise of one: await it first");
  if (typeof client === "object" && client !== null) {
    if (isIoredis(client)) return fromIoredis(client, timeoutMs);
    if (isNodeRedis(client)) return fromNodeRedis(client, timeoutMs);
  }
  throw new TypeError(
    "Locks needs a client of ioredis or node-redis, version 5 or later: not a pipeline, a transaction, a pool or a URL",
  );
}
