import type { Command } from "./adapters/adapter.js";
import { Fault, silence } from "./fault.js";
import type { Answer, Recipient } from "./mailbox.js";
import type { Session } from "./session.js";
import { after, backoff, clearTimeout, now } from "./time.js";

const GIVEN_UP = new Fault("refused", "the call was given up");

/** Sends one caller's commands for a key, one at a time, each until it has an answer. It rejects with `Fault`s. */
export class Call implements Recipient {
  readonly key: string;
  /** A command was sent whose outcome is not known. */
  isInDoubt = false;
  /** Why the present command has no answer yet. */
  obstacle: Fault | undefined;
  isAbandoned = false;
  mayResend: ((fault: Fault) => boolean) | undefined;

  readonly #session: Session;
  /** Its id in the mailbox, while it has one. */
  #id: string | undefined;
  #outcome: Answer | Fault | undefined;
  #wake: (() => void) | undefined;

  constructor(session: Session, key: string) {
    this.#session = session;
    this.key = key;
  }

  /** For a command that never waits in the server. */
  async send(command: Command): Promise<unknown> {
    return (await this.#resend(() => command, false)).reply;
  }

  /** For ACQUIRE and RENEW. The command is built for each copy, since what is left of a wait shrinks. */
  sendWithMailbox(build: () => Command): Promise<Answer> {
    return this.#resend(build, true);
  }

  /**
   * The same as `send`, as a task of the session that settles within `limitMs`. After that the command is still resent,
   * in the background, until `resendMs` have passed.
   */
  sendWithin(command: Command, limitMs: number, resendMs = 0): Promise<unknown> {
    const session = this.#session;
    session.begin();
    return new Promise((resolve, reject) => {
      let timer = after(limitMs, () => {
        reject(this.obstacle ?? silence(session.settings.timeoutMs));
        if (resendMs > limitMs) timer = after(resendMs - limitMs, () => this.abandon());
        else this.abandon();
      });
      void this.send(command)
        .then(resolve, reject)
        .then(() => clearTimeout(timer));
    }).finally(() => session.end());
  }

  /** Nothing more is sent. A command that is on its way is still awaited, so that the next cannot overtake it. */
  abandon(): void {
    this.isAbandoned = true;
    this.#wake?.();
  }

  deliver(outcome: Answer | Fault): void {
    this.#outcome ??= outcome;
    this.#wake?.();
  }

  async #resend(build: () => Command, usesMailbox: boolean): Promise<Answer> {
    const { mailbox, settings } = this.#session;
    try {
      for (let failures = 1; !this.isAbandoned; failures++) {
        try {
          let command = build();
          if (usesMailbox) {
            this.#id ??= mailbox.register(this);
            command = [...command, ...settings.replicasWords, "MAILBOX", mailbox.name, this.#id];
          }
          const sentAt = now();
          const reply = await this.#session.send(command);
          const isLater = usesMailbox && typeof reply === "string" && reply.startsWith("LATER ");
          const answer = isLater ? await this.#awaitAnswer(reply.slice("LATER ".length)) : { reply, sentAt };
          this.obstacle = undefined;
          return answer;
        } catch (error) {
          const fault = this.#session.diagnose(error);
          this.obstacle = fault;
          this.isInDoubt ||= fault.kind === "unanswered";
          if (!fault.isTemporary || this.mayResend?.(fault) === false) throw fault;
          // A copy keeps its id, and so its place. After an answer it is a new call.
          if (fault.code && fault.code !== "NOMAILBOX") this.#leaveMailbox();
          // The calls of a lost box are sent again in their order.
          if (fault.code !== "NOMAILBOX" && !this.isAbandoned) await this.#sleep(backoff(failures));
        }
      }
      throw this.obstacle ?? silence(settings.timeoutMs);
    } finally {
      this.#leaveMailbox();
    }
  }

  async #awaitAnswer(box: string): Promise<Answer> {
    if (!this.#outcome && !this.isAbandoned) {
      const waiting = this.#session.mailbox.watch(box, this);
      await this.#sleep();
      waiting.delete(this);
    }
    const outcome = this.#outcome ?? GIVEN_UP;
    this.#outcome = undefined;
    if (!(outcome instanceof Fault)) return outcome;
    // Only the poll may have failed.
    this.isInDoubt = true;
    throw outcome;
  }

  #leaveMailbox(): void {
    if (this.#id) this.#session.mailbox.unregister(this.#id);
    this.#id = undefined;
    this.#outcome = undefined;
  }

  #sleep(ms?: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = ms === undefined ? undefined : after(ms, resolve);
      this.#wake = () => {
        clearTimeout(timer);
        resolve();
      };
    });
  }
}
