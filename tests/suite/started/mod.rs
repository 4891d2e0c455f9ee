//! `fence start`, `exec` and `stop`.

mod caller;
mod lifecycle;
mod record;
mod sharing;
mod stalls;

use fence_lab::receipt::Receipt;
use fence_lab::*;

/// The receipt of `run` so far, as `fence report` gives it.
fn receipt_of(lab: &Lab, run: &str) -> Receipt {
    let report = lab.fence(format!("report --format json {run}"));
    lab.write("/tmp/report.json", report.run().succeeds().stdout);
    Receipt::read("/tmp/report.json")
}

/// The first word and the exit code of each command.
fn commands(receipt: &Receipt) -> Vec<(&str, Option<i64>)> {
    let all = receipt.json["commands"].as_array().unwrap().iter();
    all.map(|it| (it["command"][0].as_str().unwrap(), it["exit_code"].as_i64()))
        .collect()
}

/// How many processes in a fence have `word` in their command line.
fn fenced_with(lab: &Lab, word: &str) -> usize {
    let line = |pid| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let lines = lab.fenced_processes().into_iter().map(line);
    lines.filter(|line| line.contains(word)).count()
}
