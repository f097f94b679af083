import type { Command, Connection } from "../clients/source.js";
import type { Settings } from "../options.js";
import { WaitingRoom } from "../waiting/room.js";
import { Link } from "./link.js";
import { Replication } from "./replication.js";
import { type Dial, sendOn, Trunk } from "./trunk.js";

/** Makes a call on the server that has its key. `asking` follows a cluster's ASK. */
export type Call = (server: Server, asking: boolean) => Promise<unknown>;

export interface Router {
  /** Makes one attempt, and rejects with a `Fault`. */
  route(key: string, call: Call): Promise<unknown>;
  disconnect(): void;
}

/** One primary, and all connections to it. */
export class Server {
  readonly room: WaitingRoom;
  readonly replication: Replication;
  /** Nothing on it ever blocks, so that waiters cannot hold up a renewal or a release. */
  readonly #trunk: Trunk;

  constructor(create: () => Promise<Connection>, settings: Settings) {
    const dial: Dial = (onEnd) => new Link(create, settings.timeoutMs, onEnd);
    this.room = new WaitingRoom(dial, settings);
    this.replication = new Replication(dial, settings);
    // The room's quiet connections cannot tell that the server has gone, or is no longer the primary.
    this.#trunk = new Trunk(dial, () => this.room.distrust());
  }

  get isConnected(): boolean {
    return this.#trunk.isConnected;
  }

  send(command: Command, asking = false): Promise<unknown> {
    return sendOn(this.#trunk.link(), command, asking);
  }

  /** Without a cluster, a server is its own router. */
  route(_key: string, call: Call): Promise<unknown> {
    return call(this, false);
  }

  disconnect(): void {
    this.#trunk.disconnect();
    this.replication.disconnect();
    this.room.disconnect();
  }
}
