//! Command lines that are safe to record.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::{Arc, LazyLock};

use fence_common::coverage::CgroupId;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::caps;
use super::mask::{SEPARATOR, mask};
use crate::printable::printable;

/// The last argument of a truncated command line.
const TRUNCATION_MARK: &str = "…";

/// Counts the commands of a started fence, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExecId(pub usize);

/// A process and its ancestors.
#[derive(Clone, Debug)]
pub struct Actor {
    pub pid: u32,
    /// Known only under `fence attach`.
    pub cgroup: CgroupId,
    /// The step of a CI job that started it, or else that was running then.
    pub step: Option<Arc<str>>,
    /// The `fence exec` that it descends from.
    pub exec: Option<ExecId>,
    pub command: CommandLine,
    /// Outermost first.
    pub parents: Vec<CommandLine>,
}

/// A command line with its credentials masked and its length capped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandLine(Arc<Inner>);

#[derive(Debug, PartialEq, Eq)]
struct Inner {
    /// Computed once, so that finding a denial's row does not hash kilobytes of arguments.
    hash: u64,
    args: Vec<String>,
}

impl Actor {
    /// A process with no known ancestors.
    pub fn new(pid: u32, command: CommandLine) -> Self {
        Self {
            pid,
            cgroup: CgroupId::default(),
            step: None,
            exec: None,
            command,
            parents: Vec::new(),
        }
    }
}

/// Whether some arguments are all of a command line, or only its start.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Whole,
    Cut,
}

impl CommandLine {
    pub fn whole(args: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::new(args, Extent::Whole)
    }

    /// For `args` that are only the start of the command line.
    pub fn truncated(args: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::new(args, Extent::Cut)
    }

    /// The inverse of [`Self::args`], for arguments that have been masked and capped already.
    pub fn from_recorded(args: Vec<String>) -> Self {
        Self::from_masked(args, Extent::Whole)
    }

    /// For a run that has no command.
    pub fn empty() -> Self {
        Self::from_masked(Vec::new(), Extent::Whole)
    }

    /// Stands for a command that is not known, or for several that are not listed.
    pub fn left_out() -> Self {
        Self::from_masked(Vec::new(), Extent::Cut)
    }

    fn new(args: impl IntoIterator<Item = impl AsRef<[u8]>>, mut extent: Extent) -> Self {
        let mut args = args.into_iter().peekable();
        if args.peek().is_none() {
            return Self::from_masked(Vec::new(), extent);
        }
        let mut text = String::new();
        for (index, arg) in args.enumerate() {
            if index > 0 {
                text.push(SEPARATOR);
            }
            // One character more than fits is enough to show that the line must be cut.
            let arg = arg.as_ref();
            push_bytes(&mut text, &arg[..arg.len().min(caps::COMMAND_BYTES + 4)]);
            if text.len() > caps::COMMAND_BYTES {
                text.truncate(text.floor_char_boundary(caps::COMMAND_BYTES));
                extent = Extent::Cut;
                break;
            }
        }
        let args = mask(&text, extent == Extent::Cut)
            .split(SEPARATOR)
            .map(Into::into)
            .collect();
        Self::from_masked(args, extent)
    }

    fn from_masked(mut args: Vec<String>, extent: Extent) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        if extent == Extent::Cut {
            args.push(TRUNCATION_MARK.to_owned());
        }
        let hash = HASHER.hash_one(&args);
        Self(Arc::new(Inner { hash, args }))
    }

    pub fn args(&self) -> &[String] {
        &self.0.args
    }

    pub fn is_truncated(&self) -> bool {
        self.args()
            .last()
            .is_some_and(|last| last == TRUNCATION_MARK)
    }

    /// Returns about the first `bytes` of it, ending in `…` if there was more.
    pub fn abridged(&self, bytes: usize) -> Self {
        let mut room = bytes;
        for (index, arg) in self.args().iter().enumerate() {
            if arg.len() >= room {
                let mut args = self.args()[..index].to_vec();
                args.push(arg[..arg.floor_char_boundary(room)].to_owned());
                return Self::from_masked(args, Extent::Cut);
            }
            room -= arg.len() + 1;
        }
        self.clone()
    }
}

/// Appends `bytes`, with `\xNN` for each that cannot be kept as it is.
fn push_bytes(text: &mut String, bytes: &[u8]) {
    for chunk in bytes.utf8_chunks() {
        text.push_str(&chunk.valid().replace(SEPARATOR, "\\x00"));
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
}

/// One printable line, with quotes where they show the bounds of an argument.
impl fmt::Display for CommandLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.args().is_empty() {
            return f.write_str("(unknown command)");
        }
        for (index, arg) in self.args().iter().enumerate() {
            let space = if index == 0 { "" } else { " " };
            let needs_quotes = index > 0 && (arg.is_empty() || arg.contains(' '));
            let quote = if !needs_quotes {
                ""
            } else if arg.contains('\'') {
                "\""
            } else {
                "'"
            };
            write!(f, "{space}{quote}{}{quote}", printable(arg))?;
        }
        Ok(())
    }
}

impl Hash for CommandLine {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl Serialize for CommandLine {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.args().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for CommandLine {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::from_recorded)
    }
}

impl JsonSchema for CommandLine {
    fn schema_name() -> Cow<'static, str> {
        "CommandLine".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "Arguments, with credentials masked. A last argument of … marks a cut.",
            "type": "array",
            "items": { "type": "string" },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_command_is_cut_between_characters_and_marked() {
        let command = CommandLine::whole(["echo", &"é".repeat(caps::COMMAND_BYTES), "more"]);
        assert!(command.is_truncated());
        assert_eq!(command.args().len(), 3);
        assert!(command.args()[1].chars().all(|c| c == 'é'));
        assert!(command.args()[1].len() < caps::COMMAND_BYTES);
        assert_eq!(command.abridged(10).args(), ["echo", "éé", "…"]);
    }

    #[test]
    fn empty_arguments_and_bytes_that_are_not_text_survive() {
        let command = CommandLine::whole([&b"ls"[..], b"", b"a\xff\0b"]);
        assert_eq!(command.args(), ["ls", "", r"a\xff\x00b"]);
        assert!(!command.is_truncated());
    }
}
