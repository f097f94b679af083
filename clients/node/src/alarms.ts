import { after, now } from "./time.js";

export interface Sleeper {
  alarm: Alarm | undefined;
  /** `at` is the time now, and is the same for all that share the alarm. */
  onAlarm(at: number): void;
}

export interface Alarm {
  readonly dueAt: number;
  readonly sleepers: Set<Sleeper>;
  readonly timer: NodeJS.Timeout;
}

/** One timer for all that are due in the same millisecond, so that their calls share a write. */
const alarms = new Map<number, Alarm>();

/** Replaces the one that it had. */
export function setAlarm(sleeper: Sleeper, at: number): void {
  clearAlarm(sleeper);
  const dueAt = Math.ceil(at);
  let alarm = alarms.get(dueAt);
  if (!alarm) {
    const sleepers = new Set<Sleeper>();
    alarm = { dueAt, sleepers, timer: after(dueAt - now(), () => ring(dueAt, sleepers)) };
    alarms.set(dueAt, alarm);
  }
  alarm.sleepers.add(sleeper);
  sleeper.alarm = alarm;
}

export function clearAlarm(sleeper: Sleeper): void {
  const { alarm } = sleeper;
  if (!alarm) return;
  sleeper.alarm = undefined;
  alarm.sleepers.delete(sleeper);
  if (alarm.sleepers.size > 0 || alarms.get(alarm.dueAt) !== alarm) return;
  clearTimeout(alarm.timer);
  alarms.delete(alarm.dueAt);
}

function ring(dueAt: number, sleepers: Set<Sleeper>): void {
  alarms.delete(dueAt);
  const at = now();
  for (const sleeper of sleepers) {
    sleeper.alarm = undefined;
    sleeper.onAlarm(at);
  }
}
