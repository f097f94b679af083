import type { Address, ClusterSource } from "../clients/source.js";
import { ignore, now } from "../time.js";
import { Fault } from "./fault.js";
import type { Call, Router, Server } from "./server.js";
import { SLOTS, slotOf } from "./slot.js";

interface Member {
  readonly address: Address;
  readonly server: Server;
}

type SlotRange = [first: number, last: number, primary: [host: string | null, port: number]];

const MAX_REDIRECTS = 4;
const REFRESH_GAP_MS = 100;

/** Sends each call straight to its key's primary. The user's client would only learn of a move from its own calls. */
export class ClusterRouter implements Router {
  readonly #source: ClusterSource;
  readonly #serverAt: (address: Address) => Server;
  readonly #members = new Map<string, Member>();
  readonly #owners = new Array<Member | undefined>(SLOTS).fill(undefined);
  #refreshing: Promise<void> | undefined;
  #refreshedAt = -Infinity;

  constructor(source: ClusterSource, serverAt: (address: Address) => Server) {
    this.#source = source;
    this.#serverAt = serverAt;
  }

  async route(key: string, call: Call): Promise<unknown> {
    const slot = slotOf(key);
    let member = this.#owners[slot] ?? (await this.#findOwner(slot));
    let asking = false;
    for (let redirects = 0; ; redirects++) {
      try {
        return await call(member.server, asking);
      } catch (error) {
        const fault = Fault.from(error);
        asking = fault.code === "ASK";
        if (fault.isPassing && !asking && fault.code !== "TRYAGAIN") this.#suspectMap();
        const target = /^(?:MOVED|ASK) \d+ (.*):(\d+)$/.exec(fault.message);
        if (!target || redirects === MAX_REDIRECTS) throw fault;
        member = this.#announced(target[1], Number(target[2]), member);
        if (!asking) this.#owners[slot] = member;
      }
    }
  }

  disconnect(): void {
    for (const { server } of this.#members.values()) server.disconnect();
  }

  async #findOwner(slot: number): Promise<Member> {
    await this.#refresh();
    const owner = this.#owners[slot];
    if (owner) return owner;
    throw new Fault("unavailable", `no node serves slot ${slot}`);
  }

  #suspectMap(): void {
    if (now() - this.#refreshedAt >= REFRESH_GAP_MS) this.#refresh().catch(ignore);
  }

  #refresh(): Promise<void> {
    this.#refreshing ??= this.#readMap().finally(() => {
      this.#refreshing = undefined;
      this.#refreshedAt = now();
    });
    return this.#refreshing;
  }

  async #readMap(): Promise<void> {
    let failure: unknown = new Fault("unavailable", "the Cluster client knows no node");
    for (const member of this.#informants()) {
      try {
        for (const [first, last, [host, port]] of (await member.server.send(["CLUSTER", "SLOTS"])) as SlotRange[]) {
          this.#owners.fill(this.#announced(host, port, member), first, last + 1);
        }
        return;
      } catch (error) {
        // Whatever became of this call, the caller's own was not sent.
        const fault = Fault.from(error);
        failure = fault.kind === "unanswered" ? new Fault("unavailable", fault.message) : fault;
      }
    }
    throw failure;
  }

  /** Those that are connected come first, and otherwise chance decides, so that one stale node cannot mislead for long. */
  #informants(): Member[] {
    const seeds = this.#source.seeds().map((address) => this.#member(address));
    return [...new Set([...this.#owners, ...seeds])]
      .filter((member) => member !== undefined)
      .map((member) => ({ member, rank: Math.random() - Number(member.server.isConnected) }))
      .sort((a, b) => a.rank - b.rank)
      .map(({ member }) => member);
  }

  /** No host means that of the node that said so. */
  #announced(host: string | null | undefined, port: number, by: Member): Member {
    return this.#member(this.#source.translate({ host: host || by.address.host, port }));
  }

  #member(address: Address): Member {
    const name = `${address.host}:${address.port}`;
    const member = this.#members.get(name) ?? { address, server: this.#serverAt(address) };
    this.#members.set(name, member);
    return member;
  }
}
