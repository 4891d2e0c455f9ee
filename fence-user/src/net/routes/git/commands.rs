//! Reads the commands at the start of a push (gitprotocol-pack, "Reference Update Request").

use fence_core::policy::RefUpdate;
use gix_packetline::PacketLineRef;
use gix_packetline::decode::{Stream, streaming};

/// Room for several thousand refs.
const MAX_LENGTH: usize = 1 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Commands {
    pub updates: Vec<RefUpdate>,
    capabilities: Vec<String>,
    /// How many bytes the commands take, with the flush packet that ends them.
    pub length: usize,
}

/// Why a push cannot be checked.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("a malformed push")]
    Malformed,
    #[error("a signed push")]
    Signed,
    #[error("a push with over 1 MiB of refs")]
    TooLong,
}

#[derive(Default)]
pub struct Reader {
    /// All that has been pushed so far, which may include the start of the pack.
    pub input: Vec<u8>,
    commands: Commands,
}

impl Commands {
    pub fn asks_for(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|own| own == capability)
    }

    pub fn wants_report(&self) -> bool {
        self.asks_for("report-status") || self.asks_for("report-status-v2")
    }

    pub fn wants_side_band(&self) -> bool {
        self.asks_for("side-band-64k")
    }

    /// This accepts only what git itself writes, so that no server can read a line another way.
    fn add(&mut self, line: &[u8]) -> Result<(), Unreadable> {
        let line = str::from_utf8(line).map_err(|_| Unreadable::Malformed)?;
        let mut line = line.strip_suffix('\n').unwrap_or(line);
        if let Some((command, capabilities)) = line.split_once('\0')
            && self.updates.is_empty()
            && !command.starts_with("shallow")
            && !capabilities.contains(char::is_control)
        {
            self.capabilities = capabilities.split(' ').map(Into::into).collect();
            line = command;
        }
        match Vec::from_iter(line.split(' '))[..] {
            ["push-cert"] => return Err(Unreadable::Signed),
            ["shallow", id] if is_object_id(id) => {}
            [old, new, name]
                if is_object_id(old)
                    && is_object_id(new)
                    && old.len() == new.len()
                    && !name.contains(char::is_control) =>
            {
                let [name, old, new] = [name, old, new].map(String::from);
                self.updates.push(RefUpdate { name, old, new });
            }
            _ => return Err(Unreadable::Malformed),
        }
        Ok(())
    }
}

impl Reader {
    /// Returns the commands once they are complete.
    pub fn push(&mut self, bytes: &[u8]) -> Result<Option<Commands>, Unreadable> {
        self.input.extend_from_slice(bytes);
        while self.commands.length <= MAX_LENGTH {
            let next = streaming(&self.input[self.commands.length..]);
            let Stream::Complete {
                line,
                bytes_consumed,
            } = next.map_err(|_| Unreadable::Malformed)?
            else {
                return Ok(None);
            };
            self.commands.length += bytes_consumed;
            match line {
                PacketLineRef::Data(line) => self.commands.add(line)?,
                PacketLineRef::Flush => return Ok(Some(std::mem::take(&mut self.commands))),
                _ => return Err(Unreadable::Malformed),
            }
        }
        Err(Unreadable::TooLong)
    }
}

/// SHA-1 or SHA-256.
pub fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// `OLD` and `NEW` stand for object ids.
    pub fn packets(lines: &[&str]) -> String {
        let packet = |line: &&str| {
            let line = line
                .replace("OLD", &"1".repeat(40))
                .replace("NEW", &"2".repeat(40));
            format!("{:04x}{line}", line.len() + 4)
        };
        String::from_iter(lines.iter().map(packet)) + "0000"
    }

    pub fn read(lines: &[&str]) -> Result<Commands, Unreadable> {
        Ok(Reader::default().push(packets(lines).as_bytes())?.unwrap())
    }

    #[test]
    fn commands_are_read_byte_by_byte_and_end_before_the_pack() {
        let head = packets(&[
            "shallow OLD\n",
            "OLD NEW refs/heads/a\0 report-status",
            "OLD NEW refs/b\n",
        ]);
        let input = head.clone() + "PACK";
        let mut reader = Reader::default();
        let commands = input
            .bytes()
            .find_map(|byte| reader.push(&[byte]).unwrap())
            .unwrap();
        let names = Vec::from_iter(commands.updates.iter().map(|update| &update.name));
        assert_eq!(names, ["refs/heads/a", "refs/b"]);
        assert!(commands.length == head.len() && commands.wants_report());
    }

    #[test]
    fn what_a_server_could_read_differently_is_malformed() {
        for lines in [
            &["OLD NEW refs/heads/a\nOLD NEW refs/heads/main"][..],
            &["OLD NEW refs/heads/a\0x\nOLD NEW refs/heads/main"],
            &["OLD NEW refs/heads/a", "OLD NEW refs/heads/b\0push-options"],
            &["shallow OLD\0push-options"],
            &["OLD NEW refs/heads/a refs/heads/main"],
            &["OLD  NEW refs/heads/a"],
            &["OLD 22 refs/heads/a"],
        ] {
            assert_eq!(read(lines), Err(Unreadable::Malformed), "{lines:?}");
        }
        assert_eq!(read(&["push-cert\0report-status"]), Err(Unreadable::Signed));
        assert_eq!(read(&["shallow OLD"; 30_000]), Err(Unreadable::TooLong));
    }
}
