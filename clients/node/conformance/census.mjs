// Counts the timers that the library has started and that are still set. It must be loaded before the library.

import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

const library = fileURLToPath(new URL("../dist/", import.meta.url));
let timers = [];
let pruneAt = 1000;

export function runningTimers() {
  timers = timers.filter((timer) => !timer._destroyed);
  pruneAt = timers.length * 2 + 1000;
  return timers.length;
}

function callerOf(callee) {
  const { prepareStackTrace, stackTraceLimit } = Error;
  Object.assign(Error, { prepareStackTrace: (_, [site]) => site?.getFileName(), stackTraceLimit: 1 });
  const trace = {};
  Error.captureStackTrace(trace, callee);
  const file = trace.stack;
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return file;
}

const exports = createRequire(import.meta.url)("node:timers");
for (const name of ["setTimeout", "setInterval"]) {
  const original = exports[name];
  exports[name] = function counted(...args) {
    const timer = original(...args);
    if (callerOf(counted)?.startsWith(library) && timers.push(timer) > pruneAt) runningTimers();
    return timer;
  };
}
