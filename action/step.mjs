// What the action's two steps share.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import process from "node:process";

/**
 * Ends the step, with the status that fence has for its own failures.
 * @param {string} message
 * @returns {never}
 */
export function fail(message) {
  process.stderr.write(`::error title=fence::${message}\n`);
  process.exit(125);
}

/**
 * @param {string} name
 * @returns {string}
 */
export function input(name) {
  return (process.env[`INPUT_${name.toUpperCase()}`] ?? "").trim();
}

/**
 * Runs `fence action STEP`, and exits as it does.
 * @param {string} binary
 * @param {"main" | "post"} step
 * @param {string[]} flags
 * @returns {Promise<never>}
 */
export async function handOver(binary, step, flags) {
  const fence = spawn(binary, ["action", step, `--runner=${process.ppid}`, ...flags], { stdio: "inherit" });
  // The runner signals only this process when a job is cancelled.
  for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM"])) {
    process.on(signal, () => fence.kill(signal));
  }
  /** @type {(number | NodeJS.Signals | null)[]} */
  const [status, signal] = await once(fence, "exit").catch(() => fail("Cannot run the fence binary."));
  process.exit(typeof signal === "string" ? 128 + constants.signals[signal] : Number(status));
}
