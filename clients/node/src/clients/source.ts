export type Command = readonly [name: string, ...args: (string | Buffer)[]];

export interface Address {
  readonly host: string;
  readonly port: number;
}

/**
 * One socket, speaking RESP2. It never reconnects, resends or times out by itself: WAIT vouches only for the socket that
 * carried the write, and a guarded call must not run twice.
 */
export interface Connection {
  /** Once connected, it does not keep the process alive. `onEnd` may be called more than once. */
  connect(onEnd: (error: unknown) => void): Promise<unknown>;
  send(command: Command): Promise<unknown>;
  subscribe(channel: string, onMessage: (message: string) => void): Promise<unknown>;
  /** Rejects the calls that have no reply yet. */
  destroy(): void;
}

/** The user's client, as a source of connections that have its address, credentials and TLS settings. */
export interface Source {
  readonly keyPrefix: string;
  /** A cluster needs the address. */
  create(address?: Address): Promise<Connection>;
  readonly cluster?: ClusterSource;
}

export interface ClusterSource {
  /** The nodes that the user's client knows now. */
  seeds(): Address[];
  /** Where to reach the node that announces this address. */
  translate(announced: Address): Address;
}

export type AddressMap = Record<string, Address | undefined> | ((address: string) => Address | null | undefined);

export function translate(map: AddressMap | undefined, announced: Address): Address {
  const name = `${announced.host}:${announced.port}`;
  return (typeof map === "function" ? map(name) : map?.[name]) ?? announced;
}

export function toPrefix(keyPrefix: string | Buffer | undefined): string {
  const text = keyPrefix?.toString() ?? "";
  if (Buffer.isBuffer(keyPrefix) && !keyPrefix.equals(Buffer.from(text))) {
    throw new TypeError("The client's keyPrefix must be UTF-8 text");
  }
  return text;
}
