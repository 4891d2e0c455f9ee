//! When something is refused: `--trace-files`, `fence allow` and `--ask`.

mod allow;
mod ask;
mod sockets;
mod writes;

use fence_lab::*;
use serde_json::Value;

/// The rows of `refused_paths`.
fn rows(run: &Output) -> Vec<Value> {
    let rows = run.receipt().json["refused_paths"].take();
    serde_json::from_value(rows).expect("a list")
}

/// The path of each row of this kind, in order.
fn paths(run: &Output, kind: &str) -> Vec<String> {
    let rows = rows(run).into_iter().filter(|row| row["kind"] == kind);
    rows.map(|row| row["path"].as_str().unwrap().into())
        .collect()
}

fn suggestion(lab: &Lab, run: &Output) -> String {
    let suggest = lab.fence("suggest").args([run.receipt_path().display()]);
    suggest.run().succeeds().stdout
}

/// Each grant, as `by rule`.
fn grants(run: &Output) -> Vec<String> {
    let text = |grant: &Value| {
        ["by", "rule"]
            .map(|key| grant[key].as_str().unwrap())
            .join(" ")
    };
    run.receipt().json["grants"]
        .as_array()
        .unwrap()
        .iter()
        .map(text)
        .collect()
}
