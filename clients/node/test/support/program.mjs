import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { promisify } from "node:util";

/** Runs it in a process of its own, which must end by itself, with success and no warning. Returns what it printed. */
export async function runProgram(source, type = "module") {
  const options = { cwd: new URL("../../", import.meta.url), timeout: 60_000 };
  const { stdout, stderr } = await promisify(execFile)(
    process.execPath,
    [`--input-type=${type}`, "-e", source],
    options,
  );
  assert.equal(stderr, "");
  return stdout;
}
