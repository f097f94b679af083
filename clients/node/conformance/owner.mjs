// An owner is a chain of nested requests: each hold on its stack is a callback that serves the next messages.

import { DeadlockError, LockLostError, LockTimeoutError } from "redis-lock-client";

class WorkError extends Error {}
class Cancelled extends Error {}

const KINDS = [
  [LockTimeoutError, "busy"],
  [Cancelled, "cancelled"],
  [LockLostError, "lost"],
  [DeadlockError, "deadlock"],
  [WorkError, "work"],
];

export function write(line) {
  process.stdout.write(`${JSON.stringify(line)}\n`);
}

export function writeFailure(id, error) {
  const kind = KINDS.find(([Class]) => error instanceof Class)?.[1] ?? "failed";
  write({ id, error: kind, message: [error.message, error.cause?.message].filter(Boolean).join(": ") });
}

export function toOptions({ wait_ms, shared, permits, limit, fixed_ms, min_hold_ms, max_hold_ms }) {
  return {
    ...(wait_ms === 0 ? { ifAvailable: true } : { waitMs: wait_ms }),
    ...(fixed_ms !== undefined && { leaseMs: fixed_ms, renew: false }),
    mode: shared ? "shared" : undefined,
    permits: permits && { take: permits[0], of: permits[1] },
    limit,
    minHoldMs: min_hold_ms,
    maxHoldMs: max_hold_ms,
  };
}

export class Owners {
  #locks;
  #byName = new Map();
  #cancellers = new Map();

  constructor(locks) {
    this.#locks = locks;
  }

  post(message) {
    if (message.op === "acquire") this.#cancellers.set(message.id, new AbortController());
    this.#start(message.owner).post(message);
  }

  cancel(id) {
    this.#cancellers.get(id)?.abort(new Cancelled("cancelled"));
  }

  /** Each unwinds its stack. */
  end() {
    for (const inbox of this.#byName.values()) inbox.end();
  }

  #start(name) {
    if (!this.#byName.has(name)) {
      this.#byName.set(name, new Inbox());
      void this.#serve(this.#byName.get(name), undefined);
    }
    return this.#byName.get(name);
  }

  /** Returns the `release` that pops this hold. */
  async #serve(inbox, hold) {
    for (let message = await inbox.take(); message; message = await inbox.take()) {
      const { id, op } = message;
      if (op === "release") return message;
      if (op === "acquire") await this.#acquire(inbox, message);
      else if (op === "hoard") await this.#hoard(inbox, message);
      else {
        await this.#use(hold, message).then(
          (reply) => write({ id, ...reply }),
          (error) => writeFailure(id, error),
        );
      }
    }
    return {};
  }

  async #use(hold, { op, command, child, key }) {
    if (op === "check") return { valid: hold.valid, remaining_ms: Math.floor(hold.remainingMs) };
    if (op === "call") return { value: await hold.call(...command) };
    if (op === "downgrade") await hold.downgrade();
    else if (op === "abandon") await this.#locks.acquire(key);
    else if (op === "spawn") this.#start(child);
    else throw new Error(`there is no op ${op}`);
    return {};
  }

  async #acquire(inbox, message) {
    let { id } = message;
    const options = { ...toOptions(message), signal: this.#cancellers.get(id).signal };
    try {
      await this.#locks.request(message.key ?? message.keys, options, async (hold) => {
        if (!hold) throw new LockTimeoutError("not available");
        const { signal } = hold;
        write({ id, fence: hold.fence });
        if (signal.aborted) write({ lost: message.id });
        signal.addEventListener("abort", () => write({ lost: message.id }));
        const release = await this.#serve(inbox, hold);
        id = release.id;
        if (release.fail) throw new WorkError("the work failed");
      });
      if (id) write({ id });
    } catch (error) {
      if (id) writeFailure(id, error);
    } finally {
      this.#cancellers.delete(message.id);
    }
  }

  async #hoard(inbox, { id, keys }) {
    const holds = [];
    const requests = [];
    const released = deferred();
    try {
      for (const key of keys) {
        const held = deferred();
        const keep = (hold) => {
          held.resolve(hold);
          return released.promise;
        };
        requests.push(this.#locks.request(key, keep));
        holds.push(await Promise.race([held.promise, requests.at(-1)]));
      }
      write({ id });
      ({ id } = await this.#serve(inbox, {
        get valid() {
          return holds.every((hold) => hold.valid);
        },
        get remainingMs() {
          return Math.min(...holds.map((hold) => hold.remainingMs));
        },
      }));
      released.resolve();
      await Promise.all(requests);
      if (id) write({ id });
    } catch (error) {
      released.resolve();
      await Promise.allSettled(requests);
      if (id) writeFailure(id, error);
    }
  }
}

function deferred() {
  let resolve;
  const promise = new Promise((settle) => {
    resolve = settle;
  });
  return { promise, resolve };
}

class Inbox {
  #messages = [];
  #arrival;
  #hasEnded = false;

  post(message) {
    this.#messages.push(message);
    this.#arrival?.resolve();
  }

  end() {
    this.#hasEnded = true;
    this.#arrival?.resolve();
  }

  async take() {
    if (this.#messages.length === 0 && !this.#hasEnded) {
      this.#arrival = deferred();
      await this.#arrival.promise;
    }
    return this.#messages.shift();
  }
}
