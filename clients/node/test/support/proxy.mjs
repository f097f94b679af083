import { once } from "node:events";
import { connect, createServer } from "node:net";
import { host } from "./servers.mjs";

/** A proxy to a server, until the test ends. Each of its `connections` counts its PINGs, and can be forgotten. */
export async function startProxy(t, { port }) {
  const connections = [];
  const proxy = createServer((near) => {
    const far = connect(port, host);
    const connection = {
      pings: 0,
      /** Nothing more gets through, and the client is not told. */
      forget: () => near.unpipe(far),
      dropReplies: () => far.unpipe(near),
      close: () => [near, far].map((socket) => socket.destroy()),
    };
    connections.push(connection);
    near.on("data", (data) => (connection.pings += Number(data.includes("PING"))));
    near.pipe(far).pipe(near);
    for (const socket of [near, far]) socket.on("error", connection.close).on("close", connection.close);
  });
  await once(proxy.listen(0, host), "listening");
  t.after(() => {
    proxy.close();
    for (const connection of connections) connection.close();
  });
  return { port: proxy.address().port, connections };
}
