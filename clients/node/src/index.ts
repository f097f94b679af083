export type { RedisClient } from "./adapters/index.js";
export { DeadlockError, LockError, LockLostError, LockTimeoutError, LockUnavailableError } from "./errors.js";
export type { Hold, MultiHold, Releasable } from "./hold.js";
export { Locks } from "./locks.js";
export type { LockMode, LocksOptions, RequestOptions } from "./options.js";
