import type { Command } from "./adapters/adapter.js";
import { Fault, silence } from "./fault.js";
import type { Receiver } from "./link.js";
import type { Answer, Box, Recipient } from "./mailbox.js";
import type { Session } from "./session.js";
import { after, backoff, clearTimeout, ignore, now, setImmediate } from "./time.js";

const LATER = "LATER ";
const GIVEN_UP = new Fault("refused", "the call was given up");

/**
 * Sends one caller's commands for a key, one at a time, and resends each until it has an answer. It rejects with
 * `Fault`s. It uses callbacks, because promises are most of a lock's cost once `AsyncLocalStorage` is on.
 */
export class Call implements Receiver, Recipient {
  readonly key: string;
  /** A command was sent whose outcome is not known. */
  isInDoubt = false;
  /** Why the present command has no answer yet. */
  obstacle: Fault | undefined;
  box: Box | undefined;
  isAbandoned = false;
  mayResend: ((fault: Fault) => boolean) | undefined;

  readonly #session: Session;
  #build!: () => Command;
  #resolve: (answer: Answer) => void = ignore;
  #reject: (fault: Fault) => void = ignore;
  #failures = 0;
  #sentAt = 0;
  /** Its id in the mailbox. */
  #id: number | undefined;
  /** An answer from the mailbox that came before its LATER. */
  #early: Answer | Fault | undefined;
  /** While it waits to be resent. */
  #pause: NodeJS.Timeout | undefined;

  constructor(session: Session, key: string) {
    this.#session = session;
    this.key = key;
  }

  /** The command is built for each copy, since what is left of a wait shrinks. */
  send(build: () => Command): Promise<Answer> {
    return new Promise((resolve, reject) => this.#start(build, resolve, reject));
  }

  /**
   * Resolves to the reply, as a task of the session that ends within `limitMs`. After that the command is still resent,
   * in the background, until `resendMs` have passed.
   */
  sendWithin(command: Command, limitMs: number, resendMs = 0): Promise<unknown> {
    const session = this.#session;
    session.begin();
    return new Promise((resolve, reject) => {
      let isOver = false;
      const finish = <T>(settle: (value: T) => void, value: T): void => {
        if (isOver) return;
        clearTimeout(timer);
        isOver = true;
        settle(value);
        session.end();
      };
      // After a stall of the event loop, timers run before sockets are read. So this lets a reply in first.
      const giveUp = () => setImmediate(() => finish(reject, this.obstacle ?? silence(session.settings.timeoutMs)));
      const timer = after(limitMs, giveUp);
      const until = now() + resendMs;
      this.mayResend = () => !isOver || now() < until;
      this.#start(
        () => command,
        ({ reply }) => finish(resolve, reply),
        (fault) => finish(reject, fault),
      );
    });
  }

  /** Nothing more is sent. A command that is on its way is still awaited, so that the next cannot overtake it. */
  abandon(): void {
    this.isAbandoned = true;
    if (this.box) this.deliver(GIVEN_UP);
    else if (this.#pause) this.#transmit();
  }

  onReply(reply: unknown): void {
    if (!this.#id || typeof reply !== "string" || !reply.startsWith(LATER)) {
      this.#settle({ reply, sentAt: this.#sentAt });
      return;
    }
    this.box = this.#session.mailbox.join(reply.slice(LATER.length), this.key);
    if (this.#early || this.isAbandoned) this.deliver(this.#early ?? GIVEN_UP);
  }

  deliver(outcome: Answer | Fault): void {
    this.#early = this.box ? undefined : outcome;
    if (!this.box) return;
    this.box.waiting--;
    this.box = undefined;
    // It may be only the poll that failed.
    this.isInDoubt ||= outcome instanceof Fault;
    if (outcome instanceof Fault) this.onFault(outcome);
    else this.#settle(outcome);
  }

  onFault(error: Fault): void {
    const fault = this.#session.diagnose(error);
    this.obstacle = fault;
    this.isInDoubt ||= fault.kind === "unanswered";
    if (!fault.isTemporary || this.isAbandoned || this.mayResend?.(fault) === false) this.#settle(fault);
    // The calls of a lost box keep their order.
    else if (fault.code === "NOMAILBOX") this.#transmit();
    else {
      // A copy keeps its id, and so its place. After an answer it is a new call.
      if (fault.code) this.#leaveMailbox();
      this.#pause = after(backoff(++this.#failures), () => this.#transmit());
    }
  }

  #start(build: () => Command, resolve: (answer: Answer) => void, reject: (fault: Fault) => void): void {
    this.#build = build;
    this.#resolve = resolve;
    this.#reject = reject;
    this.#transmit();
  }

  #transmit(): void {
    clearTimeout(this.#pause);
    this.#pause = undefined;
    if (this.isAbandoned) {
      this.#settle(this.obstacle ?? GIVEN_UP);
      return;
    }
    const { mailbox, settings } = this.#session;
    let command = this.#build();
    // Without MAILBOX these two would block the connection while replicas confirm them.
    if (command[0] === "LOCK.ACQUIRE" || command[0] === "LOCK.RENEW") {
      this.#id ??= mailbox.recipients.add(this);
      command = command.concat(settings.replicasWords, "MAILBOX", mailbox.name, `${this.#id}`) as Command;
    }
    this.#sentAt = now();
    this.#session.send(command, this);
  }

  #settle(outcome: Answer | Fault): void {
    this.#leaveMailbox();
    this.obstacle = outcome instanceof Fault ? outcome : undefined;
    if (outcome instanceof Fault) this.#reject(outcome);
    else this.#resolve(outcome);
  }

  #leaveMailbox(): void {
    if (this.#id) this.#session.mailbox.recipients.take(this.#id);
    this.#id = undefined;
    this.#early = undefined;
  }
}
