// Real servers on loopback, which end with the test file.

import { execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Redis } from "ioredis";

export const host = "127.0.0.1";
export const root = new URL("../../../../", import.meta.url);

const output = (program, ...args) => execFileSync(program, args, { cwd: root, encoding: "utf8" }).trim();
const binary = output("scripts/server");
const module = process.env.LOCK_MODULE ?? output("make", "--silent", "--no-print-directory", "module-path");
const scratch = mkdtempSync(join(tmpdir(), "redis-lock-"));
const running = new Set();

process.on("exit", () => {
  for (const { child } of running) child.kill("SIGKILL");
  rmSync(scratch, { recursive: true, maxRetries: 5 });
});
// As the test runner sends at a timeout. By default it would skip the listener above.
process.on("SIGTERM", () => process.exit(1));

export async function until(what, condition) {
  const deadline = performance.now() + 30_000;
  while (!(await condition())) {
    if (performance.now() > deadline) throw new Error(`timed out waiting until ${what}`);
    await sleep(5);
  }
}

/** Below the range that the kernel gives to outgoing connections. */
export async function freePort() {
  for (;;) {
    const port = randomInt(12_000, 32_000);
    const probe = createServer().listen(port, host);
    if (await once(probe, "listening").catch(() => false)) {
      await once(probe.close(), "close");
      return port;
    }
  }
}

async function start(config, ...args) {
  const port = await freePort();
  const cwd = mkdtempSync(join(scratch, "server-"));
  writeFileSync(join(cwd, "server.conf"), `bind ${host}\nport ${port}\ndir .\n${config}\n`);
  const child = spawn(binary, ["server.conf", ...args], { cwd, stdio: "ignore" });
  const admin = new Redis({ host, port, retryStrategy: () => 10, maxRetriesPerRequest: null }).on("error", () => {});
  const server = { port, child, admin, exited: once(child, "exit") };
  running.add(server);
  const fail = () => Promise.reject(new Error(`the server did not start with:\n${config}`));
  await Promise.race([admin.ping(), server.exited.then(fail)]);
  return server;
}

export function startServer(config = "") {
  return start(`save ""\nloadmodule "${module}"\n${config}`);
}

export async function startReplica(primary, config = "") {
  await primary.admin.config("SET", "repl-diskless-sync-delay", 0);
  const replica = await startServer(`replicaof ${host} ${primary.port}\n${config}`);
  // A new replica is sent nothing until its first acknowledgement.
  await primary.admin.set("replicated", 1);
  await until("the replica is online", async () => (await primary.admin.wait(1, 100)) === 1);
  await primary.admin.del("replicated");
  return replica;
}

export function startSentinel(primaryPort, config = "") {
  return start(`sentinel monitor locks ${host} ${primaryPort} 1\n${config}`, "--sentinel");
}

/** Two primaries, with half of the slots each. */
export async function startCluster(configure = async () => "") {
  const busPorts = [await freePort(), await freePort()];
  const nodes = [];
  for (const [index, busPort] of busPorts.entries()) {
    const node = await startServer(`cluster-enabled yes\ncluster-port ${busPort}\n${await configure(index)}`);
    await node.admin.call("CLUSTER", "ADDSLOTSRANGE", index * 8192, index * 8192 + 8191);
    nodes.push(node);
  }
  await nodes[0].admin.call("CLUSTER", "MEET", host, nodes[1].port, busPorts[1]);
  for (const { admin } of nodes) {
    await until("the cluster is up", async () => (await admin.call("CLUSTER", "INFO")).includes("cluster_state:ok"));
  }
  return nodes;
}

export async function stopServers() {
  for (const server of running) {
    server.admin.disconnect();
    server.child.kill("SIGKILL");
    await server.exited;
    running.delete(server);
  }
}

/** A certificate for 127.0.0.1 that is its own authority, and a server's lines for it. */
export function makeCertificate() {
  const [key, certificate] = ["key.pem", "certificate.pem"].map((name) => join(scratch, name));
  const request = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=server".split(" ");
  const particulars = ["-addext", `subjectAltName=IP:${host}`, "-keyout", key, "-out", certificate];
  execFileSync("openssl", [...request, ...particulars], { stdio: "pipe" });
  const files = `tls-key-file "${key}"\ntls-cert-file "${certificate}"\ntls-ca-cert-file "${certificate}"`;
  return { ca: readFileSync(certificate), config: `${files}\ntls-auth-clients no\n` };
}
