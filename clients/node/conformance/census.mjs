// Loads the library, and counts the timers that it has started and that are still set.

import nodeTimers from "node:timers";

let timers = [];
let pruneAt = 1000;

export function runningTimers() {
  timers = timers.filter((timer) => !timer._destroyed);
  pruneAt = timers.length * 2 + 1000;
  return timers.length;
}

function counted(original) {
  return (...args) => {
    const timer = original(...args);
    if (timers.push(timer) > pruneAt) runningTimers();
    return timer;
  };
}

// The library takes these functions as it loads, so only it gets the counting ones.
const { setInterval, setTimeout } = nodeTimers;
Object.assign(nodeTimers, { setInterval: counted(setInterval), setTimeout: counted(setTimeout) });
await import("redis-lock-client");
Object.assign(nodeTimers, { setInterval, setTimeout });
