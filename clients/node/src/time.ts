import { performance } from "node:perf_hooks";
import * as timers from "node:timers";

/** Leases run on real time, so these are taken before a test can replace them with fake ones. */
export const { clearInterval, clearTimeout, setImmediate, setInterval } = timers;
const { setTimeout } = timers;

/** Node runs a longer timer after 1 ms. */
export const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Milliseconds on the monotonic clock. */
export function now(): number {
  return performance.now();
}

/** A timer that does not keep the process alive. That is the session's job. */
export function after(ms: number, action: () => void): NodeJS.Timeout {
  return setTimeout(action, Math.min(Math.max(Math.ceil(ms), 1), LONGEST_TIMER_MS)).unref();
}

export function sleep(ms: number): Promise<void> {
  return new Promise((resolve) => after(ms, resolve));
}

/** The pause after so many failures in a row. It is spread, so that many callers do not come back at once. */
export function backoff(failures: number): number {
  return Math.min(2 ** failures, 300) * (0.5 + Math.random() / 2);
}

export function ignore(): void {}
