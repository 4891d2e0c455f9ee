//! The report that answers a push (gitprotocol-pack, "Report Status"): the forge's, and fence's own.

use std::io;

use fence_core::policy::RefUpdate;
use gix_packetline::blocking_io::encode::{band_to_write, flush_to_write, text_to_write};
use gix_packetline::decode::{Stream, streaming};
use gix_packetline::{Channel, PacketLineRef};

use super::commands::{Commands, is_object_id};

/// The most data in one side-band packet.
const BAND_SIZE: usize = 65_515;

/// The updates that the forge says it made. `None` unless its report is complete.
pub fn accepted(reply: &[u8], commands: &Commands) -> Option<Vec<RefUpdate>> {
    let mut report = reply.to_vec();
    if commands.wants_side_band() {
        let packets = packets(reply)?;
        let data = packets
            .iter()
            .filter_map(|it| it.strip_prefix(&[Channel::Data as u8]));
        report = data.flatten().copied().collect();
    }
    let mut accepted = Vec::<RefUpdate>::new();
    let lines = packets(&report)?;
    let (_, lines) = lines
        .split_first()
        .filter(|it| it.0.starts_with(b"unpack "))?;
    for line in lines {
        let line = String::from_utf8_lossy(line);
        let words = Vec::from_iter(line.trim_end().splitn(3, ' '));
        match (&words[..], accepted.last_mut()) {
            (["ok", name, ..], _) => {
                let update = commands.updates.iter().find(|it| it.name == *name)?;
                accepted.push(update.clone());
            }
            // A hook has made another update than the one that was asked for.
            (["option", "refname", name], Some(last)) => last.name = (*name).into(),
            (["option", "old-oid", id], Some(last)) if is_object_id(id) => last.old = (*id).into(),
            (["option", "new-oid", id], Some(last)) if is_object_id(id) => last.new = (*id).into(),
            _ => {}
        }
    }
    Some(accepted)
}

/// A report that rejects every ref, each with the reason that `why` gives.
pub fn refusal(commands: &Commands, why: impl Fn(&RefUpdate) -> String) -> io::Result<Vec<u8>> {
    let mut report = Vec::new();
    text_to_write(b"unpack ok", &mut report)?;
    for update in &commands.updates {
        let line = format!("ng {} {}", update.name, why(update));
        text_to_write(line.as_bytes(), &mut report)?;
    }
    flush_to_write(&mut report)?;
    if !commands.wants_side_band() {
        return Ok(report);
    }
    let mut banded = Vec::new();
    for chunk in report.chunks(BAND_SIZE) {
        band_to_write(Channel::Data, chunk, &mut banded)?;
    }
    flush_to_write(&mut banded)?;
    Ok(banded)
}

/// The data packets before the first flush. `None` if there is no flush.
fn packets(mut input: &[u8]) -> Option<Vec<&[u8]>> {
    let mut packets = Vec::new();
    loop {
        let Stream::Complete {
            line,
            bytes_consumed,
        } = streaming(input).ok()?
        else {
            return None;
        };
        match line {
            PacketLineRef::Data(data) => packets.push(data),
            _ => return Some(packets),
        }
        input = &input[bytes_consumed..];
    }
}

#[cfg(test)]
mod tests {
    use super::super::commands::tests::{packets, read};
    use super::*;

    #[test]
    fn only_what_a_complete_report_accepts_is_a_push() {
        let commands = read(&[
            "OLD NEW refs/heads/a\0side-band-64k",
            "OLD NEW refs/heads/b",
        ])
        .unwrap();
        let report = packets(&[
            "unpack ok\n",
            "ng refs/heads/a hook",
            "ok refs/heads/b\n",
            "option new-oid OLD",
        ]);
        let (start, end) = report.split_at(20);
        let reply = packets(&[
            &format!("\x01{start}"),
            "\x02ok refs/heads/a",
            &format!("\x01{end}"),
        ]);
        let expected = RefUpdate {
            new: "1".repeat(40),
            ..commands.updates[1].clone()
        };
        assert_eq!(accepted(reply.as_bytes(), &commands), Some(vec![expected]));
        assert_eq!(accepted(&reply.as_bytes()[..40], &commands), None);
        let own = refusal(&commands, |_| "no".into()).unwrap();
        assert_eq!(accepted(&own, &commands), Some(Vec::new()));
    }
}
