//! Parses a receipt, or an events file that may be truncated or damaged.

use std::io::{BufRead, Read};

use anyhow::{Context, bail};
use serde::Deserialize;

use super::event::{Body, Event};
use super::model::{Receipt, VERSION};
use super::replay::Replay;
use crate::printable::printable;

/// No receipt and no event that fence writes comes near this size.
const MAX_BYTES: u64 = 128 << 20;

pub const WHAT_A_RECORD_IS: &str = "give a file that --receipt or --events wrote";

/// How every event starts. Inside a JSON string, these quotes would be escaped.
const EVENT_START: &[u8] = br#"{"time":""#;

const GZIP_START: &[u8] = b"\x1f\x8b";

/// The runs of one record.
pub struct Runs {
    /// The one that started last.
    pub last: Receipt,
    /// Oldest first.
    pub earlier: Vec<Receipt>,
    /// The ids of those that cannot be read, because their first event is in another file.
    pub missing_start: Vec<String>,
}

/// The fields that tell what a JSON object is.
#[derive(Deserialize)]
struct Head {
    version: Option<u32>,
    #[serde(rename = "type")]
    event_type: Option<String>,
}

pub fn parse(mut input: impl BufRead) -> anyhow::Result<Runs> {
    if input.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        input.consume(3);
    }
    if input.fill_buf()?.starts_with(GZIP_START) {
        bail!("it is compressed; use `zcat FILE | fence report -`");
    }
    let mut start = Vec::new();
    while start.trim_ascii().is_empty() {
        if !next_line(&mut input, &mut start)? {
            bail!("it is empty; {WHAT_A_RECORD_IS}");
        }
    }
    let head = serde_json::from_slice::<Head>(&start);
    let (mut earlier, missing_start) =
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
    let last = earlier.pop().with_context(|| match missing_start.first() {
        Some(id) => format!("it has no `started` event; {}", advice_on_rotation(id)),
        None => format!("it has no `started` event; {WHAT_A_RECORD_IS}"),
    })?;
    Ok(Runs {
        last,
        earlier,
        missing_start,
    })
}

impl Runs {
    /// Notes on the runs that are left out when only the last `shown` are displayed.
    pub fn omissions(&self, shown: usize) -> Vec<String> {
        let advice = |id: &String| format!("left out: {}", advice_on_rotation(id));
        let mut notes: Vec<_> = self.missing_start.first().map(advice).into_iter().collect();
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
    if matches!(event.body, Body::Started(_) | Body::Resumed(_)) {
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
        && head
            .event_type
            .is_none_or(|name| name == "started" || name == "resumed")
        && let Some(version) = head.version.filter(|&version| version != VERSION)
    {
        bail!("it is version {version}, and this fence reads version {VERSION}; upgrade fence");
    }
    Ok(())
}
