// The user's Redis client, with its default settings.

import { readFile } from "node:fs/promises";

const host = "127.0.0.1";

function ioredis({ Cluster, Redis }) {
  return async ({ topology, ports, username, password }) => {
    const nodes = ports.map((port) => ({ host, port }));
    const login = { username, password };
    const client =
      topology === "cluster"
        ? new Cluster(nodes, { redisOptions: login })
        : new Redis({ ...login, ...(topology === "sentinel" ? { sentinels: nodes, name: "locks" } : nodes[0]) });
    client.on("error", () => {});
    return { client, wrongClient: () => client.pipeline(), disconnect: () => client.disconnect() };
  };
}

function nodeRedis({ createClient, createCluster, createSentinel }) {
  return async ({ topology, ports, username, password, password_file }) => {
    const nodes = ports.map((port) => ({ host, port }));
    const credentials = async () => ({ username, password: await readFile(password_file, "utf8") });
    const credentialsProvider = { type: "async-credentials-provider", credentials };
    const login = password_file ? { credentialsProvider } : { username, password };
    const client = {
      single: () => createClient({ ...login, socket: nodes[0] }),
      sentinel: () => createSentinel({ name: "locks", sentinelRootNodes: nodes, nodeClientOptions: login }),
      cluster: () => createCluster({ rootNodes: nodes.map((socket) => ({ socket })), defaults: login }),
    }[topology]();
    client.on("error", () => {});
    const connected = client.connect();
    // A single client tries for ever, even with a wrong password.
    if (topology === "single") connected.catch(() => {});
    else {
      // A Sentinel client tries a refused password 17 times, and then says only that no Sentinel is available.
      const refused = new Promise((_, reject) => {
        client.on("error", (error) => /^(NOAUTH|WRONGPASS) /.test(error.message) && reject(error));
      });
      await Promise.race([connected, refused]).catch(async (error) => {
        await client.destroy();
        throw error;
      });
    }
    return { client, wrongClient: () => client.multi(), disconnect: () => client.destroy() };
  };
}

/** `name` is a package: ioredis, iovalkey or redis, or an alias of an older version. */
export async function opener(name) {
  const { default: exports } = await import(name);
  return name.startsWith("redis") ? nodeRedis(exports) : ioredis(exports);
}
