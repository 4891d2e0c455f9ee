//! The lines of a `.env` that make aider run a command.
//!
//! Honest jobs write `.env`, so it cannot be on the protected list. But aider loads that file into its
//! own environment, and takes any option from there, such as a test command. So when the run ends,
//! those lines alone are held.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;

use bstr::ByteSlice;
use fence_core::policy::Context;
use fence_sys::program::is_among;

use crate::os::directory::Directory;
use crate::os::resolved_path::ResolvedPath;

pub const NAME: &str = ".env";

const OPTIONS: &str = "AIDER_*";
/// What decides which programs aider and its git start. Honest projects set these too, so they count
/// only for a user who has run aider.
const EXECUTED: [&str; 13] = [
    "BASH_ENV",
    "EDITOR",
    "GIT_CONFIG*",
    "GIT_EDITOR",
    "GIT_EXEC_PATH",
    "GIT_EXTERNAL_DIFF",
    "GIT_PYTHON_GIT_EXECUTABLE",
    "GIT_SSH*",
    "LD_AUDIT",
    "LD_PRELOAD",
    "PATH",
    "SHELL",
    "VISUAL",
];

/// The lines that set one of [`OPTIONS`] or [`EXECUTED`].
pub type Lines = BTreeSet<Vec<u8>>;

/// Follows a symlink, as aider does.
pub fn executed_lines(file: &Path, uses_aider: bool) -> Lines {
    let real = ResolvedPath::of(file).end;
    let text = Directory::around(&real).and_then(|(directory, name)| directory.read(name));
    executed_in(&text.unwrap_or_default(), uses_aider)
}

pub fn uses_aider(context: &Context) -> bool {
    context.homes().any(|home| home.join(".aider").is_dir())
}

pub fn executed_in(text: &[u8], uses_aider: bool) -> Lines {
    let executed = lines(text).filter(|line| {
        name_in(line).is_some_and(|name| {
            is_among(name, &[OPTIONS]) || uses_aider && is_among(name, &EXECUTED)
        })
    });
    executed.map(|line| line.trim().into()).collect()
}

/// `text` without the lines that are `unwanted`.
pub fn without(text: &[u8], unwanted: &Lines) -> Vec<u8> {
    let kept = lines(text).filter(|line| !unwanted.contains(line.trim()));
    kept.flatten().copied().collect()
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|byte| b"\r\n".contains(byte))
}

/// The name in a line such as `export 'NAME' = value`.
fn name_in(line: &[u8]) -> Option<&OsStr> {
    let before = &line[..line.find_byte(b'=')?];
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let end = before.iter().rposition(is_in_name)? + 1;
    let start = before[..end]
        .iter()
        .rposition(|byte| !is_in_name(byte))
        .map_or(0, |at| at + 1);
    let name = before[start..end].to_os_str().ok()?;
    (!before.contains(&b'#')).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_lines_that_execute_are_taken_out_however_they_are_spelled() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().canonicalize().unwrap().join(NAME);
        std::fs::write(&file, "AIDER_MODEL=mine").unwrap();
        let old = executed_lines(&file, true);
        let text = "AIDER_MODEL=mine\r\nA=$AIDER_X\r export\t'AIDER_LOAD' = x\n# PATH=x\nMY_PATH=x\nPATH=x";
        std::fs::write(&file, text).unwrap();
        assert_eq!(executed_lines(&file, false).len(), 2);
        let new = &executed_lines(&file, true) - &old;
        std::fs::write(&file, without(text.as_bytes(), &new)).unwrap();
        assert_eq!(
            std::fs::read_to_string(&file).unwrap(),
            "AIDER_MODEL=mine\r\nA=$AIDER_X\r# PATH=x\nMY_PATH=x\n"
        );
        assert_eq!(executed_lines(&file, true), old);
    }
}
