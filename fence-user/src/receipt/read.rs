//! Finding and reading a record, whole or not.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::Deserialize;

use super::event::{Body, Event};
use super::model::VERSION;
use super::replay::Replay;
use super::{JAIL_EVENTS, Receipt, RunId, printable, store};

/// No receipt and no event that fence writes comes near this size.
const MAX_BYTES: u64 = 128 << 20;

const WHAT_A_RECORD_IS: &str = "give a file that --receipt or --events wrote";

/// How every event starts. Inside a JSON string, these quotes would be escaped.
const EVENT_START: &[u8] = br#"{"time":""#;

/// The runs of one record.
pub struct Runs {
    /// The one that started last.
    pub last: Receipt,
    /// Oldest first.
    pub earlier: Vec<Receipt>,
    /// The ids of those that cannot be read, because their first event is in another file.
    pub headless: Vec<String>,
}

/// The fields that tell what a JSON object is.
#[derive(Deserialize)]
struct Head {
    version: Option<u32>,
    #[serde(rename = "type")]
    event_type: Option<String>,
}

/// Reads a receipt, an events file, `-` for standard input, or the stored run with that id. The
/// default is the current run inside a fence, and the last run outside.
pub fn read(record: Option<&Path>, state_dir: Option<&Path>) -> anyhow::Result<Runs> {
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

fn read_last(runs: Option<PathBuf>) -> anyhow::Result<Runs> {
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
fn read_stored(runs: &Path, id: &RunId) -> anyhow::Result<Runs> {
    match read_file(&store::path(runs, id, store::RECEIPT)) {
        Ok(runs) if runs.last.run.ended.is_some() => Ok(runs),
        receipt => read_file(&store::path(runs, id, store::EVENTS)).or(receipt),
    }
}

fn read_file(path: &Path) -> anyhow::Result<Runs> {
    let read = || parse(BufReader::new(File::open(path)?));
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse(mut input: impl BufRead) -> anyhow::Result<Runs> {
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
    let (mut earlier, headless) =
        if head.is_ok_and(|head| head.event_type.is_some()) || start.starts_with(EVENT_START) {
            replay(start.chain(input))?.finish()
        } else {
            input.take(MAX_BYTES).read_to_end(&mut start)?;
            check_version(&start)?;
            let receipts = serde_json::Deserializer::from_slice(&start).into_iter::<Receipt>();
            let receipts: Vec<_> = receipts
                .collect::<Result<_, _>>()
                .with_context(|| format!("it is not a whole receipt ({WHAT_A_RECORD_IS})"))?;
            (receipts, Vec::new())
        };
    for receipt in &mut earlier {
        for denial in receipt.denials.iter_mut().filter(|d| d.why.is_empty()) {
            denial.explain(&receipt.policy);
        }
    }
    let last = earlier.pop().with_context(|| match headless.first() {
        Some(id) => format!("it has no `started` event; {}", advice_on_rotation(id)),
        None => format!("it has no `started` event; {WHAT_A_RECORD_IS}"),
    })?;
    Ok(Runs {
        last,
        earlier,
        headless,
    })
}

impl Runs {
    /// A sentence for each way in which `shown` of these runs, the last ones, are not all of them.
    pub fn omissions(&self, shown: usize) -> Vec<String> {
        let advice = |id: &String| format!("left out: {}", advice_on_rotation(id));
        let mut notes: Vec<_> = self.headless.first().map(advice).into_iter().collect();
        if let Some(other) = self.earlier.last().filter(|_| shown <= self.earlier.len()) {
            notes.push(format!(
                "this is the last of {} runs in the record; for another, pipe in its events alone, as \
                 with `grep {} FILE`",
                self.earlier.len() + 1,
                printable(&other.run.id)
            ));
        }
        notes
    }
}

fn advice_on_rotation(id: &str) -> String {
    format!(
        "run {} began in an earlier file, so join the rotated files: `zcat -f FILE* | fence report -`",
        printable(id)
    )
}

fn replay(mut input: impl BufRead) -> anyhow::Result<Replay> {
    let (mut replay, mut line) = (Replay::default(), Vec::new());
    while next_line(&mut input, &mut line)? {
        // After a power cut, blocks that were never written read as zeros.
        let text = line.rsplit(|&byte| byte == 0).next().unwrap_or(&line);
        match serde_json::from_slice::<Event>(text) {
            Ok(event) => add(&mut replay, event, text)?,
            // A torn line is expected at the end of a file, and after `cat` the next file's first
            // line follows it. Any other damage shows as a gap in the sequence.
            Err(_) => {
                check_version(text)?;
                let mut starts = text.windows(EVENT_START.len());
                let joint = starts.rposition(|bytes| bytes == EVENT_START);
                let (before, after) = text.split_at(joint.unwrap_or(0));
                for part in [before, after] {
                    if let Ok(event) = serde_json::from_slice(part) {
                        add(&mut replay, event, part)?;
                    }
                }
            }
        }
    }
    Ok(replay)
}

fn add(replay: &mut Replay, event: Event, text: &[u8]) -> anyhow::Result<()> {
    if matches!(event.body, Body::Started(_)) {
        check_version(text)?;
    }
    replay.add(event);
    Ok(())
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
