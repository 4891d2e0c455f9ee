//! Reading many records, and a large one.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use anyhow::{Result, bail, ensure};
use fence_lab::Lab;
use serde_json::Value;

use crate::table::{Table, duration, size};

const HEADER: &[&str] = &["Records", "Runs", "Processor time", "Peak memory"];
const RECEIPT: &str = include_str!("../../fence-user/tests/samples/receipt-v1.json");
const EVENTS: &str = include_str!("../../fence-user/tests/samples/events-v1.jsonl");
const SAMPLE_ID: &str = "20260314-092600-000k7f2x";
const TOP: &str = "/tmp/history";

pub fn read(lab: &Lab) -> Result<Table> {
    lab.command(["mkdir", "-p", &format!("{TOP}/receipts")])
        .run()
        .succeeds();
    let mut table = Table::new(HEADER);
    let mut row = |label: &str, arguments: &str, runs: usize| {
        let cells = measure(lab, arguments)?;
        let output = fs::read_to_string(format!("{TOP}/output"))?;
        let counted = serde_json::from_str::<Value>(&output).map(|report| report["runs"] == runs);
        ensure!(
            counted.unwrap_or_else(|_| output.contains(&format!("these {runs} runs"))),
            "{output}"
        );
        table.row(label, [runs.to_string()].into_iter().chain(cells));
        anyhow::Ok(())
    };
    for number in 0..10_000 {
        fs::write(
            format!("{TOP}/receipts/{number}.json"),
            as_run(RECEIPT, number),
        )?;
    }
    row(
        "`report` of a folder of receipts",
        "report receipts --format json",
        10_000,
    )?;
    row("`suggest` of the same", "suggest receipts", 10_000)?;
    for (label, bytes) in [("100 MB", 100_000_000), ("1 GB", 1_000_000_000)] {
        let runs = bytes / EVENTS.len();
        let mut file = BufWriter::new(File::create(format!("{TOP}/events.jsonl"))?);
        for number in 0..runs {
            file.write_all(as_run(EVENTS, number).as_bytes())?;
        }
        file.flush()?;
        row(
            &format!("`report --merge` of {label} of events"),
            "report events.jsonl --merge --format json",
            runs,
        )?;
    }
    fs::remove_dir_all(TOP)?;
    Ok(table)
}

/// The sample as another run, which tried one of 1,000 hosts.
fn as_run(sample: &str, number: usize) -> String {
    let id = format!("20260314-092600-{number:08}");
    sample
        .replace(SAMPLE_ID, &id)
        .replace("collect.", &format!("host{:03}.", number % 1000))
}

fn measure(lab: &Lab, arguments: &str) -> Result<[String; 2]> {
    let timed = lab.sh(format!(
        "/usr/bin/time --format='%U %S %M' fence {arguments} >output"
    ));
    let printed = timed.in_directory(TOP).run().succeeds().stderr;
    let figures: Vec<f64> = printed
        .split_whitespace()
        .map(str::parse)
        .collect::<Result<_, _>>()?;
    let [user, system, kibibytes] = figures[..] else {
        bail!("time printed {printed}");
    };
    Ok([duration(user + system), size(kibibytes as u64 * 1024)])
}
