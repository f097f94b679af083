// Prints the library's speed beside raw BLOCK and npm's redlock. With --quick it only shows that the benchmark runs.

import { execFile } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs, promisify } from "node:util";
import { host, startServer, stopServers } from "../test/support/servers.mjs";

const { quick } = parseArgs({ options: { quick: { type: "boolean" } } }).values;
const ROUNDS = quick ? 1 : 3;
const RETRY_DELAYS = quick ? [5] : [10, 50, 500];
// The warm-up is for the compiler, which takes seconds to optimise what runs only a thousand times in each.
const CONTENDED = { tasks: 200, locks: 4, workMs: 2, warmUpMs: quick ? 100 : 1500, spanMs: quick ? 300 : 2500 };
const UNCONTENDED = { ...CONTENDED, tasks: 1, locks: 1, workMs: 0, warmUpMs: CONTENDED.warmUpMs * 2 };
const CLIENTS = ["ioredis", "node-redis"];

const { port, admin } = await startServer();
const trialProgram = fileURLToPath(new URL("trial.mjs", import.meta.url));

async function sumOf(section, pattern) {
  return [...(await admin.info(section)).matchAll(pattern)].reduce((sum, [, count]) => sum + Number(count), 0);
}

async function measure(trial) {
  await admin.config("RESETSTAT");
  const argument = JSON.stringify({ ...trial, url: `redis://${host}:${port}` });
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
  console.log(`\n${title}\n\n| Lock | Grants/s | Longest wait, ms | Connections | Commands per grant |`);
  console.log("|---|---|---|---|---|");
  return entries.map((entry, index) => {
    const median = (field) => rounds[index].map((result) => result[field]).sort((a, b) => a - b)[ROUNDS >> 1];
    const [rate, longestWaitMs, commands] = ["rate", "longestWaitMs", "commands"].map(median);
    const connections = Math.max(...rounds[index].map((result) => result.connections));
    printRow(entry.name, Math.round(rate), Math.round(longestWaitMs), connections, commands.toFixed(2));
    return { ...entry, rate, longestWaitMs, connections, commands };
  });
}

function printRow(...cells) {
  console.log(`| ${cells.join(" | ")} |`);
}

const libraries = CLIENTS.map((client) => ({ name: `This library on ${client}`, kind: "library", client }));
const redlock = { name: "redlock as it ships", kind: "redlock" };
const version = /^(?:valkey|redis)_version:(.*)/m.exec(await admin.info("server"))[1];
console.log(`Node ${process.versions.node}, server ${version}`);
const contended = await compare("200 tasks on 4 locks, with 2 ms of work in each hold", CONTENDED, [
  ...libraries,
  ...CLIENTS.map((client) => ({ name: `Raw BLOCK on ${client}`, kind: "raw", client })),
  redlock,
  ...RETRY_DELAYS.map((retryDelay) => ({
    name: `redlock, retrying after ${retryDelay} ms`,
    kind: "redlock",
    retryDelay,
  })),
]);
const uncontended = await compare("One task, with no work", UNCONTENDED, [...libraries, redlock]);
await stopServers();

const find = (results, kind, client) => results.find((result) => result.kind === kind && result.client === client);
const shipped = find(contended, "redlock");
const [best] = contended.filter(({ kind }) => kind === "redlock").sort((a, b) => b.rate - a.rate);
const figures = CLIENTS.map((client) => ({
  busy: find(contended, "library", client),
  raw: find(contended, "raw", client),
  free: find(uncontended, "library", client),
}));

function printTarget(what, bound, target, figure) {
  const cells = figures.map(figure).map((value) => {
    const shown = Number(value.toFixed(2));
    return (bound === "least" ? shown >= target : shown <= target) ? shown : `${shown} (missed)`;
  });
  printRow(what, `At ${bound} ${target}`, ...cells);
}

console.log(`\n| What | Target | ${CLIENTS.join(" | ")} |\n|---|---|---|---|`);
printTarget("Grants/s against raw BLOCK", "least", 0.8, ({ busy, raw }) => busy.rate / raw.rate);
printTarget("Connections", "most", 20, ({ busy }) => busy.connections);
for (const [name, rival] of Object.entries({ "as it ships": shipped, "at its best retry delay": best })) {
  printTarget(`Grants/s against redlock ${name}`, "least", 0.9, ({ busy }) => busy.rate / rival.rate);
  printTarget("Longest wait against the same", "most", 0.2, ({ busy }) => busy.longestWaitMs / rival.longestWaitMs);
}
printTarget("Uncontended: commands", "most", 2, ({ free }) => free.commands);
printTarget(
  "Uncontended: rate against redlock",
  "least",
  0.8,
  ({ free }) => free.rate / find(uncontended, "redlock").rate,
);
