//! Finding and reading a record, whole or not.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Deserialize;

use super::event::{Body, Event};
use super::fold::Fold;
use super::model::VERSION;
use super::{JAIL_EVENTS, Limit, Receipt, RunId, store};

/// No receipt and no event that fence writes comes near this size.
const MAX_BYTES: u64 = 128 << 20;

const WHAT_A_RECORD_IS: &str = "give a file that --receipt or --events wrote";

/// The fields that tell what a JSON object is.
#[derive(Deserialize)]
struct Head {
    version: Option<u32>,
    #[serde(rename = "type")]
    event_type: Option<String>,
}

/// Reads a receipt, an events file, `-` for standard input, or the stored run with that id. The
/// default is the current run inside a fence, and the last run outside.
pub fn read(record: Option<&Path>, state_dir: Option<&Path>) -> anyhow::Result<Receipt> {
    let runs = state_dir.map(store::runs_dir);
    match record {
        Some(path) if path == "-" => {
            parse(io::stdin().lock()).context("cannot read standard input")
        }
        Some(path) => match (runs, path.to_str().and_then(|id| id.parse().ok())) {
            (Some(runs), Some(id)) if !path.exists() && is_stored(&runs, &id) => {
                read_stored(&runs, &id)
            }
            _ => read_file(path),
        },
        None if Path::new(JAIL_EVENTS).exists() => read_file(Path::new(JAIL_EVENTS)),
        None => read_last(runs),
    }
}

fn read_last(runs: Option<PathBuf>) -> anyhow::Result<Receipt> {
    let runs =
        runs.with_context(|| format!("no home directory to find runs in; {WHAT_A_RECORD_IS}"))?;
    // A run that is still setting up, or was killed then, has empty files.
    let last = match store::list(&runs) {
        Ok(mut list) => list.find(|(id, _)| is_stored(&runs, id)),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error).context(format!("cannot list {}", runs.display())),
    };
    let Some((id, _)) = last else {
        let runs = runs.display();
        bail!("no run is recorded in {runs}; start one with `fence run`, or {WHAT_A_RECORD_IS}");
    };
    read_stored(&runs, &id)
}

fn is_stored(runs: &Path, id: &RunId) -> bool {
    [store::RECEIPT, store::EVENTS].iter().any(|extension| {
        let metadata = store::path(runs, id, extension).metadata();
        metadata.is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0)
    })
}

/// Until a run has ended, its events are ahead of its receipt.
fn read_stored(runs: &Path, id: &RunId) -> anyhow::Result<Receipt> {
    match read_file(&store::path(runs, id, store::RECEIPT)) {
        Ok(receipt) if receipt.run.ended.is_some() => Ok(receipt),
        receipt => read_file(&store::path(runs, id, store::EVENTS)).or(receipt),
    }
}

fn read_file(path: &Path) -> anyhow::Result<Receipt> {
    let read = || parse(BufReader::new(File::open(path)?));
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse(mut input: impl BufRead) -> anyhow::Result<Receipt> {
    if input.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        input.consume(3);
    }
    let mut start = Vec::new();
    while start.trim_ascii().is_empty() {
        if !next_line(&mut input, &mut start)? {
            bail!("it is empty; {WHAT_A_RECORD_IS}");
        }
    }
    let head = serde_json::from_slice::<Head>(&start);
    let mut receipt = if head.is_ok_and(|head| head.event_type.is_some()) {
        fold_events(start.chain(input))?
    } else {
        input.take(MAX_BYTES).read_to_end(&mut start)?;
        check_version(&start)?;
        serde_json::from_slice(&start)
            .with_context(|| format!("it is not a whole receipt ({WHAT_A_RECORD_IS})"))?
    };
    for denial in receipt.denials.iter_mut().filter(|d| d.why.is_empty()) {
        denial.explain(&receipt.policy);
    }
    Ok(receipt)
}

/// Folds the last run in `input`.
fn fold_events(mut input: impl BufRead) -> anyhow::Result<Receipt> {
    let mut fold: Option<Fold> = None;
    let (mut next, mut missing) = (0_u64, 0_u64);
    let mut line = Vec::new();
    while next_line(&mut input, &mut line)? {
        // After a power cut, blocks that were never written read as zeros.
        let text = line.rsplit(|&byte| byte == 0).next().unwrap_or(&line);
        let Ok(event) = serde_json::from_slice::<Event>(text) else {
            // A torn last line is expected. Any other shows as a gap in the sequence.
            check_version(text)?;
            continue;
        };
        match (event.body, &mut fold) {
            (Body::Started(started), _) => {
                check_version(text)?;
                fold = Some(Fold::new(event.run_id, event.time, started));
                (next, missing) = (1, 0);
            }
            // A collector may deliver a line twice.
            (body, Some(fold))
                if event.run_id == fold.receipt().run.id && event.sequence >= next =>
            {
                missing += event.sequence - next;
                next = event.sequence.saturating_add(1);
                fold.apply(event.time, body);
            }
            _ => {}
        }
    }
    let fold = fold.with_context(|| format!("it has no `started` event; {WHAT_A_RECORD_IS}"))?;
    let mut receipt = fold.into_receipt();
    if missing > 0 {
        let text = format!("{missing} of this run's events are missing from the file or damaged.");
        receipt.limits.push(Limit::new(Limit::EVENTS_MISSING, text));
    }
    Ok(receipt)
}

fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> anyhow::Result<bool> {
    line.clear();
    let length = input.take(MAX_BYTES).read_until(b'\n', line)?;
    if length as u64 == MAX_BYTES {
        bail!(
            "it has a line of over {} MiB; {WHAT_A_RECORD_IS}",
            MAX_BYTES >> 20
        );
    }
    Ok(length > 0)
}

fn check_version(json: &[u8]) -> anyhow::Result<()> {
    if let Ok(head) = serde_json::from_slice::<Head>(json)
        && head.event_type.is_none_or(|name| name == "started")
        && let Some(version) = head.version.filter(|&version| version != VERSION)
    {
        bail!("it is version {version}, and this fence reads version {VERSION}; upgrade fence");
    }
    Ok(())
}
