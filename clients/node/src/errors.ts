/** The base of this library's errors. By itself it means that the server refused a call, or that `Locks` is closed. */
export class LockError extends Error {
  override name = "LockError";
}

/** The hold ended before its callback did, so somebody else may have had the lock meanwhile. */
export class LockLostError extends LockError {
  override name = "LockLostError";
}

/** The lock was still busy after `waitMs`. */
export class LockTimeoutError extends LockError {
  override name = "LockTimeoutError";
}

/** The server did not answer in time, cannot serve locks for now, or has too few replicas. */
export class LockUnavailableError extends LockError {
  override name = "LockUnavailableError";
}

/** The request's turn could never come, because of a lock that an enclosing request holds. */
export class DeadlockError extends LockError {
  override name = "DeadlockError";
}

/** Names come from users, and messages go to logs. */
export function quote(text: unknown): string {
  return JSON.stringify(text);
}

export function warn(message: string): void {
  process.emitWarning(message, "LockWarning");
}
