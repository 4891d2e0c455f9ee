//! Parses a receipt, or an events file that may be truncated or damaged.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Context, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;

use crate::receipt::event::{Body, Event};
use crate::receipt::model::{Receipt, VERSION};

/// No receipt that fence writes comes near this size.
const MAX_BYTES: u64 = 128 << 20;
/// The same for an event. Parsing one takes many times its size in memory.
pub const MAX_EVENT_BYTES: u64 = 16 << 20;

pub const WHAT_A_RECORD_IS: &str = "give a file that --receipt or --events wrote";

/// How every event starts. Inside a JSON string, these quotes would be escaped.
const EVENT_START: &[u8] = br#"{"time":""#;

/// How the last field of every event starts.
const EVENT_END: &[u8] = br#","sequence":"#;

const GZIP_START: &[u8] = b"\x1f\x8b";

/// A file that has an event in this many of its first lines is an events file.
const LINES_TO_DETECT_EVENTS: usize = 8;

pub(super) enum Entry {
    Receipt(Box<Receipt>),
    Event(Box<Event>),
}

/// The fields that tell what a JSON object is.
#[derive(Deserialize)]
struct Head {
    version: Option<u32>,
    #[serde(rename = "type")]
    event_type: Option<String>,
}

/// Calls `each` with every receipt or event of `input`. Returns how many whole lines of an events file are damaged.
pub(super) fn entries(input: impl BufRead, mut each: impl FnMut(Entry)) -> anyhow::Result<u64> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    let mut input = BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(input));
    let mut start = Vec::new();
    let mut line = Vec::new();
    for _ in 0..LINES_TO_DETECT_EVENTS {
        while next_line(&mut input, &mut line)? {
            start.extend(&line);
            if !line.trim_ascii().is_empty() || start.len() as u64 >= MAX_BYTES {
                break;
            }
        }
        if start.starts_with(GZIP_START) {
            bail!("it is compressed; use `zcat FILE | fence report -`");
        }
        if is_an_event(&line) {
            return events(start.chain(input), each);
        }
    }
    ensure!(
        !start.trim_ascii().is_empty(),
        "it is empty; {WHAT_A_RECORD_IS}"
    );
    (&mut input).take(MAX_BYTES).read_to_end(&mut start)?;
    check_version(&start)?;
    let mut receipts = serde_json::Deserializer::from_slice(&start).into_iter();
    while let Some(receipt) = receipts.next() {
        each(Entry::Receipt(receipt.with_context(not_a_receipt)?));
        // Files may have been joined with `cat`.
        let rest = start[receipts.byte_offset()..].trim_ascii_start();
        if is_an_event(rest.split(|&byte| byte == b'\n').next().unwrap_or(rest)) {
            return events(rest.chain(input), each);
        }
    }
    Ok(0)
}

fn not_a_receipt() -> String {
    format!("it is not a whole receipt, and nothing after the damage was read ({WHAT_A_RECORD_IS})")
}

/// Reads a receipt that stands among events, if `line` is its first.
fn receipt_at(line: &[u8], input: &mut impl BufRead) -> anyhow::Result<Option<Box<Receipt>>> {
    let line = line.trim_ascii();
    if line != b"{" {
        return Ok(serde_json::from_slice(line).ok());
    }
    let mut parser = serde_json::Deserializer::from_reader(line.chain(input.take(MAX_BYTES)));
    Ok(Some(
        Box::deserialize(&mut parser).with_context(not_a_receipt)?,
    ))
}

fn is_an_event(line: &[u8]) -> bool {
    let head = serde_json::from_slice::<Head>(line);
    head.is_ok_and(|head| head.event_type.is_some()) || is_part_of_an_event(line)
}

/// A file can end in the middle of its first line, or begin there, as after `tail -c`.
fn is_part_of_an_event(line: &[u8]) -> bool {
    line.starts_with(EVENT_START)
        || line
            .windows(EVENT_END.len())
            .any(|bytes| bytes == EVENT_END)
}

fn events(mut input: impl BufRead, mut each: impl FnMut(Entry)) -> anyhow::Result<u64> {
    let mut line = Vec::new();
    let mut has_any = false;
    let mut damaged = 0;
    let mut add = |entry: Entry, text: &[u8]| {
        if matches!(&entry, Entry::Event(it) if matches!(it.body, Body::Started(_) | Body::Resumed(_)))
        {
            check_version(text)?;
        }
        has_any = true;
        each(entry);
        anyhow::Ok(())
    };
    while next_line(&mut input, &mut line)? {
        ensure!(
            (line.len() as u64) < MAX_EVENT_BYTES,
            "it has a line of over {} MiB; {WHAT_A_RECORD_IS}",
            MAX_EVENT_BYTES >> 20
        );
        // After a power cut, blocks that were never written read as zeros.
        let text = line.rsplit(|&byte| byte == 0).next().unwrap_or(&line);
        // Joined files may each start with a byte order mark.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        match serde_json::from_slice(text) {
            Ok(event) => add(Entry::Event(event), text)?,
            // A torn line is expected at the end of a file, and after `cat` the next file's first
            // line follows it. Any other damage shows as a gap in the sequence.
            Err(_) => {
                check_version(text)?;
                if let Some(receipt) = receipt_at(text, &mut input)? {
                    add(Entry::Receipt(receipt), text)?;
                    continue;
                }
                let mut starts = text.windows(EVENT_START.len());
                let last_start = starts.rposition(|bytes| bytes == EVENT_START);
                let (before, after) = text.split_at(last_start.unwrap_or(0));
                let mut is_damaged = false;
                for part in [before, after] {
                    match serde_json::from_slice(part) {
                        Ok(event) => add(Entry::Event(event), part)?,
                        Err(_) => is_damaged |= !part.trim_ascii().is_empty(),
                    }
                }
                if is_damaged && text.ends_with(b"\n") {
                    damaged += 1;
                }
            }
        }
    }
    ensure!(has_any, "it has no `started` event; {WHAT_A_RECORD_IS}");
    Ok(damaged)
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
