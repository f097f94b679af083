// Prints the library's speed beside raw BLOCK and npm's redlock. Arguments name the parts to run, and with --quick it
// only shows that they work.

import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs, promisify } from "node:util";
import { host, startReplica, startServer, stopServers } from "../test/support/servers.mjs";

const { values, positionals } = parseArgs({ options: { quick: { type: "boolean" } }, allowPositionals: true });
const ROUNDS = values.quick ? 1 : 3;
const TIMES = values.quick ? { warmUpMs: 20, spanMs: 200 } : { warmUpMs: 1500, spanMs: 1200 };
const CLIENTS = ["ioredis", "node-redis"];

const server = await startServer();
const trialProgram = fileURLToPath(new URL("trial.mjs", import.meta.url));
const targets = [];

async function measure({ on: { admin, port } = server, ...trial }) {
  const sumOf = async (section, pattern) =>
    [...(await admin.info(section)).matchAll(pattern)].reduce((sum, [, count]) => sum + Number(count), 0);
  await admin.config("RESETSTAT");
  const argument = JSON.stringify({ ...TIMES, ...trial, url: `redis://${host}:${port}` });
  const running = promisify(execFile)(process.execPath, [trialProgram, argument]);
  let connections = 0;
  while (!(await Promise.race([running, sleep(100)]))) {
    connections = Math.max(connections, (await sumOf("clients", /^connected_clients:(\d+)/gm)) - 1);
  }
  const { allGrants, ...result } = JSON.parse((await running).stdout);
  const commands = await sumOf("commandstats", /^cmdstat_(?:lock\.|eval)\w*:calls=(\d+)/gim);
  return { ...result, connections, commands: commands / allGrants };
}

/** The contestants take turns, so that a busy spell of the machine falls on all. Each figure is the rounds' median. */
async function compare(title, load, entries) {
  const rounds = entries.map(() => []);
  for (let round = 0; round < ROUNDS; round++) {
    for (const [index, entry] of entries.entries()) rounds[index].push(await measure({ ...load, ...entry }));
  }
  console.log(
    `\n${title}\n\n| Lock | Grants/s | Client CPU per grant, µs | Longest wait, ms | Connections | Commands per grant |`,
  );
  console.log("|---|---|---|---|---|---|");
  return entries.map((entry, index) => {
    const median = (field) => rounds[index].map((result) => result[field]).sort((a, b) => a - b)[ROUNDS >> 1];
    const [rate, longestWaitMs, connections, commands] = ["rate", "longestWaitMs", "connections", "commands"].map(
      median,
    );
    printRow(
      entry.name,
      Math.round(rate),
      Math.round(median("cpuUs")),
      Math.round(longestWaitMs),
      connections,
      commands.toFixed(2),
    );
    return { rate, longestWaitMs };
  });
}

function printRow(...cells) {
  console.log(`| ${cells.join(" | ")} |`);
}

/** Adds the ratio of each client's result to its rival's. */
function addTarget(what, bound, target, field, results, rivals) {
  const cells = results.map((result, index) => {
    const ratio = Number((result[field] / (rivals[index] ?? rivals[0])[field]).toFixed(2));
    return (bound === "least" ? ratio >= target : ratio <= target) ? ratio : `${ratio} (missed)`;
  });
  targets.push([what, `At ${bound} ${target}`, ...cells]);
}

const libraries = CLIENTS.map((client) => ({ name: `This library on ${client}`, kind: "library", client }));
const raw = CLIENTS.map((client) => ({ name: `Raw BLOCK on ${client}`, kind: "raw", client }));
const redlock = { name: "redlock as it ships", kind: "redlock" };

async function besideRaw(locks, workMs, target) {
  const title = `200 tasks on ${locks} locks, with ${workMs ? `${workMs} ms of` : "no"} work`;
  const results = await compare(title, { tasks: 200, locks, workMs }, [...libraries, ...raw]);
  addTarget(`${title}: grants/s over raw BLOCK`, "least", target, "rate", results.slice(0, 2), results.slice(2));
}

const parts = {
  hot: () => besideRaw(4, 0, 1),
  spread: () => besideRaw(50, 0, 1.5),
  work: () => besideRaw(4, 2, 0.95),

  async replica() {
    const [confirming, unconfirmed] = [await startServer(), await startServer("lock.replica-timeout-ms 0")];
    await Promise.all([startReplica(confirming), startReplica(unconfirmed)]);
    const title = "200 tasks on free locks, with one replica";
    const results = await compare(title, { tasks: 200, locks: 200, workMs: 0 }, [
      ...libraries.map((entry) => ({ ...entry, on: confirming })),
      ...libraries.map((entry) => ({ ...entry, name: `${entry.name}, confirmation off`, on: unconfirmed })),
    ]);
    addTarget(`${title}: grants/s over confirmation off`, "least", 0.5, "rate", results.slice(0, 2), results.slice(2));
  },

  async redlock() {
    const retrying = [10, 50, 500].map((retryDelay) => ({
      ...redlock,
      name: `redlock, retrying after ${retryDelay} ms`,
      retryDelay,
    }));
    const load = { tasks: 200, locks: 4, workMs: 2 };
    const results = await compare("200 tasks on 4 locks, with 2 ms of work", load, [
      ...libraries,
      redlock,
      ...retrying,
    ]);
    const [ours, rivals] = [results.slice(0, 2), results.slice(2)];
    const best = rivals.toSorted((a, b) => b.rate - a.rate);
    for (const [name, [rival]] of Object.entries({ "as it ships": rivals, "at its best retry delay": best })) {
      addTarget(`Grants/s over redlock ${name}`, "least", 0.9, "rate", ours, [rival]);
      addTarget("Longest wait over the same", "most", 0.2, "longestWaitMs", ours, [rival]);
    }
  },

  async free() {
    const results = await compare("One task, with no work", { tasks: 1, locks: 1, workMs: 0 }, [...libraries, redlock]);
    addTarget("A free lock: grants/s over redlock", "least", 0.8, "rate", results.slice(0, 2), results.slice(2));
  },
};

try {
  const version = /^(?:valkey|redis)_version:(.*)/m.exec(await server.admin.info("server"))[1];
  console.log(`Node ${process.versions.node}, server ${version}`);
  for (const name of positionals.length > 0 ? positionals : Object.keys(parts)) {
    if (!Object.hasOwn(parts, name)) throw new Error(`there is no part ${name}, only ${Object.keys(parts).join(", ")}`);
    await parts[name]();
  }
} finally {
  await stopServers();
}
console.log(`\n| What | Target | ${CLIENTS.join(" | ")} |\n|---|---|---|---|`);
for (const row of targets) printRow(...row);
