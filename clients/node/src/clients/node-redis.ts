import type { RedisClientType } from "redis";
import { Fault } from "../transport/fault.js";
import { type Address, type AddressMap, type Connection, type Source, toPrefix, translate } from "./source.js";

type Client = RedisClientType;

/** Neither of these two has a public way to read its options, so the members with an underscore are needed. */
interface Group {
  readonly isOpen: boolean;
  readonly _keyPrefix?: string | Buffer;
}

interface Cluster extends Group {
  readonly masters: readonly (Address & { readonly client?: Client })[];
  readonly _options: { readonly nodeAddressMap?: AddressMap };
  nodeClient(node: Address): Client | Promise<Client>;
}

interface Sentinel extends Group {
  getMasterNode(): Address | undefined;
  _execute(isReadonly: false, use: (primary: Client) => Promise<Client>): Promise<Client>;
}

/** Turns off all that would resend, delay or reshape a call. */
const PLAIN = {
  // It has been parsed into the other options, and would override another node's address.
  url: undefined,
  RESP: 2,
  maintNotifications: "disabled",
  clientSideCache: undefined,
  emitInvalidate: false,
  commandOptions: { timeout: undefined },
  commandsQueueMaxLength: undefined,
  pingInterval: undefined,
  readonly: false,
};

export function isNodeRedis(client: object): client is Client | Cluster | Sentinel {
  // Version 4 has no `destroy`, and a pool has neither of the last two.
  return "isOpen" in client && "destroy" in client && ("duplicate" in client || "getMasterNode" in client);
}

export function fromNodeRedis(client: Client | Cluster | Sentinel): Source {
  if ("masters" in client) return fromCluster(client);
  if ("getMasterNode" in client) return fromSentinel(client);
  return { keyPrefix: toPrefix(client.options.keyPrefix), create: async () => duplicate(client) };
}

function fromCluster(cluster: Cluster): Source {
  let model: Client | undefined;
  const reach = ({ host, port }: Address) => translate(cluster._options.nodeAddressMap, { host, port });
  return {
    keyPrefix: toPrefix(cluster._keyPrefix),
    async create(address) {
      const [first] = cluster.masters;
      model ??= cluster.masters.find((node) => node.client)?.client ?? (first && (await cluster.nodeClient(first)));
      if (!model) throw new Error("the Cluster client knows no node");
      return duplicate(model, address);
    },
    cluster: {
      seeds: () => (model ? cluster : opened(cluster)).masters.map(reach),
      translate: reach,
    },
  };
}

function fromSentinel(sentinel: Sentinel): Source {
  let model: Client | undefined;
  let search: Promise<Client> | undefined;
  return {
    keyPrefix: toPrefix(sentinel._keyPrefix),
    async create() {
      const address = opened(sentinel).getMasterNode();
      if (model && address) return duplicate(model, address);
      // Like any command, this makes a client that has lost its primary ask the Sentinels.
      search ??= sentinel
        ._execute(false, async (primary) => primary)
        .finally(() => {
          search = undefined;
        });
      model = await search;
      return duplicate(model);
    },
  };
}

function opened<T extends Group>(client: T): T {
  if (client.isOpen) return client;
  throw new Fault("refused", "the client is not open: call its connect() first");
}

function duplicate(model: Client, address?: Address): Connection {
  const socket = { ...model.options.socket, ...address, reconnectStrategy: false, socketTimeout: undefined };
  const client = model.duplicate({ ...PLAIN, socket } as object);
  return {
    connect(onEnd) {
      client.on("error", onEnd).unref();
      return client.connect();
    },
    send: (command) => client.sendCommand(command),
    subscribe: (channel, onMessage) => client.subscribe(channel, onMessage),
    destroy() {
      try {
        client.destroy();
      } catch {
        // Version 5 throws if the socket has closed by itself.
      }
    },
  };
}
