import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";

/**
 * Runs it in a process of its own, which must end by itself, with success and no warning but the library's. Returns what
 * it printed.
 */
export async function runProgram(source, type = "module") {
  const options = { cwd: new URL("../../", import.meta.url), timeout: 60_000 };
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    [`--input-type=${type}`, "--expose-gc", "-e", source],
    options,
  );
  assert.equal(stderr.replace(/^\((node:\d+\) LockWarning: |Use `node --trace-warnings).*\n/gm, ""), "");
  return stdout;
}
