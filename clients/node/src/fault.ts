import { DeadlockError, LockError, LockUnavailableError, quote } from "./errors.js";

export type FaultKind =
  /** The command did not run, and may work later. */
  | "unavailable"
  /** The command may have run. */
  | "unanswered"
  /** Trying again will not help. */
  | "refused";

const TEMPORARY =
  /^(TRYAGAIN|LOADING|BUSY|NOREPLICAS|MOVED|ASK|CLUSTERDOWN|READONLY|UNBLOCKED|MASTERDOWN|NOMAILBOX|ERR max number of clients)\b/;
const BAD_TLS = /CERT|SELF_SIGNED|^UNABLE_TO_|^ERR_(TLS|SSL|OSSL)_/;

/** Why a command has no result. Users get it as one of the public errors. */
export class Fault extends Error {
  constructor(
    readonly kind: FaultKind,
    message: string,
    /** The first word of the server's error, if it sent one. */
    readonly code?: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }

  /** Both clients pass on a server's error as it came, and none of their own starts with a word in capitals. */
  static from(error: unknown, otherwise: FaultKind = "refused"): Fault {
    if (error instanceof Fault) return error;
    const { message = String(error), code: systemCode = "" } = Object(error) as NodeJS.ErrnoException;
    const code = /^[A-Z]{3,}(?= )/.exec(message)?.[0];
    // A server's error is not kept as the cause: ioredis attaches the command, which may have a password.
    if (code) return new Fault(TEMPORARY.test(message) ? "unavailable" : "refused", message, code);
    const kind = BAD_TLS.test(systemCode) ? "refused" : otherwise;
    return new Fault(kind, message || systemCode, undefined, { cause: error });
  }

  get isTemporary(): boolean {
    return this.kind !== "refused";
  }

  get isLoss(): boolean {
    return this.code === "NOTHELD" || this.code === "WRONGTYPE";
  }

  /** `action` is such as "acquire". */
  toError(action: string, name: string | readonly string[]): LockError {
    const Class = this.code === "DEADLOCK" ? DeadlockError : this.isTemporary ? LockUnavailableError : LockError;
    return new Class(`Cannot ${action} ${quote(name)}: ${this.#explain()}`, this.cause ? { cause: this.cause } : {});
  }

  #explain(): string {
    if (/^ERR unknown command .LOCK\./.test(this.message)) return "the server has not loaded the lock module";
    if (this.message.startsWith("ERR unknown option")) {
      return `the server's lock module is too old: this library needs 0.3.0 or later (${this.message})`;
    }
    if (this.code === "WRONGTYPE") return `the key holds another type of value (${this.message})`;
    return this.message;
  }
}

export function silence(timeoutMs: number): Fault {
  return new Fault("unanswered", `the server did not answer within ${timeoutMs} ms`);
}

/** Nothing else is a grant, not even text that looks like a number. */
export function integer(reply: unknown): number {
  if (typeof reply === "number" && Number.isSafeInteger(reply) && reply >= 0) return reply;
  throw new Fault("refused", `the server's reply is ${quote(reply)}, where an integer belongs`);
}
