// The action's post step: reports on a job that the action has covered.

import process from "node:process";

import { handOver, input } from "./step.mjs";

// A script can set its step's state through the log, so with `run` the state is never used.
const binary = input("run") ? undefined : process.env.STATE_binary;
if (binary) await handOver(binary, "post", []);
