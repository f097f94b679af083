export type Command = [name: string, key: string, ...args: (string | Buffer)[]];

/** All that the library knows of the user's Redis client. */
export interface Adapter {
  readonly topology: "single" | "sentinel" | "cluster";
  readonly keyPrefix: string | Buffer | undefined;
  /** Whether the user's client can no longer send commands. */
  isClosed(): boolean;
  /**
   * Connects a copy of the user's client. `signal` closes it, even while it connects, and `onBreak` hears of a socket
   * that broke.
   */
  connect(signal: AbortSignal, onBreak: (error: unknown) => void): Promise<Connection>;
}

/** It speaks RESP2, and has one socket for each node. It follows a Cluster's redirections, and resends nothing else. */
export interface Connection {
  send(command: Command): Promise<unknown>;
  /** Whether the user's client has left this connection's primary for another. */
  isStale?(): boolean;
}
