// The action's step: gets a fence binary, which does the rest.

import { spawnSync } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdtempSync, readFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import process from "node:process";
import { fileURLToPath } from "node:url";

import { fail, handOver, input } from "./step.mjs";

/** @typedef {{ url: string, sha256: string }} Release */

if (process.platform !== "linux") fail("fence needs a Linux runner.");

const here = dirname(fileURLToPath(import.meta.url));
const directory = mkdtempSync(join(process.env.RUNNER_TEMP ?? fail("RUNNER_TEMP is not set."), "fence."));

/**
 * Runs a program outside the checkout, from which cargo and rustup would take settings.
 * @param {string} program
 * @param {string[]} words
 * @returns {boolean}
 */
function succeeds(program, ...words) {
  const env = { ...process.env, INPUT_TOKEN: "" };
  return spawnSync(program, words, { cwd: directory, env, stdio: "inherit" }).status === 0;
}

/**
 * @param {string} path
 * @returns {string}
 */
function given(path) {
  const binary = path.includes("/") ? resolve(path) : path;
  const help = spawnSync(binary, ["action", "--help"]);
  if (help.error) fail("fence-path names no program.");
  if (help.status !== 0) fail("fence-path names a fence that is older than this action. Update it, or remove the input.");
  return binary;
}

/**
 * @param {Release} release
 * @returns {string}
 */
function download({ url, sha256 }) {
  const tarball = join(directory, "fence.tar.gz");
  if (!succeeds("curl", "--disable", "-fsSL", "--retry", "3", "--output", tarball, "--url", url)) {
    fail(`Cannot download ${url}. Run the job again, or set fence-path.`);
  }
  if (createHash("sha256").update(readFileSync(tarball)).digest("hex") !== sha256) {
    fail(`${url} does not have the checksum that this action pins, so it was not run.`);
  }
  if (!succeeds("tar", "-xzf", tarball, "--strip-components=1")) fail("Cannot unpack fence.");
  return join(directory, "bin/fence");
}

/** @returns {string} */
function build() {
  if (!succeeds("cargo", "install", "--quiet", "--locked", "--path", join(here, "../fence-user"), "--root", directory)) {
    fail("This commit has no released binary, and building one failed. Use a release's commit, update Rust, or set fence-path.");
  }
  return join(directory, "bin/fence");
}

/** @type {Record<string, Release | undefined>} */
const releases = JSON.parse(readFileSync(join(here, "release.json"), "utf8"));
const [path, release] = [input("fence-path"), releases[process.arch]];
const binary = path ? given(path) : release ? download(release) : build();

const protect = [here, process.execPath].map((file) => `--protect=${file}`);
await handOver(binary, "main", [`--directory=${directory}`, ...protect]);
