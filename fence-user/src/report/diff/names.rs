//! Spells a changed path for a patch, for a message, and for a command that the user can paste.

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use fence_core::printable::needs_escape;
use fence_wire::RunId;

/// A run, and where the user is.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub id: &'a RunId,
    pub project: &'a Path,
    pub cwd: &'a Path,
}

impl Place<'_> {
    /// From the project's top, or else absolute.
    pub(super) fn name(&self, path: &Path) -> String {
        self.prefixed("", path)
    }

    /// In quotes if git would need them.
    pub(super) fn prefixed(&self, prefix: &str, path: &Path) -> String {
        let name = relative(path, self.project);
        let name = match prefix {
            "" => name,
            _ => name.strip_prefix(b"/").unwrap_or(name),
        };
        let escaped = with_octal(name, '"');
        if escaped.as_bytes() == name {
            format!("{prefix}{escaped}")
        } else {
            format!("\"{prefix}{escaped}\"")
        }
    }

    /// The command that applies `path`.
    pub(super) fn apply_command(&self, path: &Path) -> String {
        let is_in_project = self.cwd.starts_with(self.project);
        let name = relative(
            path,
            if is_in_project {
                self.cwd
            } else {
                Path::new("")
            },
        );
        let escaped = with_octal(name, '\'');
        let word = match shlex::try_quote(&escaped) {
            Ok(word) if escaped.as_bytes() == name => word.into_owned(),
            _ => format!("$'{escaped}'"),
        };
        format!("fence apply {} -- {word}", self.id)
    }
}

fn relative<'a>(path: &'a Path, directory: &Path) -> &'a [u8] {
    match path.strip_prefix(directory).unwrap_or(path).as_os_str() {
        name if name.is_empty() => b".",
        name => name.as_bytes(),
    }
}

/// With the escapes that git and a shell's `$'…'` both read.
fn with_octal(name: &[u8], quote: char) -> String {
    let mut text = String::new();
    let octal = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(text, "\\{byte:03o}");
        }
    };
    for chunk in name.utf8_chunks() {
        let valid = chunk.valid();
        for (at, letter) in valid.char_indices() {
            match letter {
                '\n' => text += "\\n",
                '\t' => text += "\\t",
                _ if letter == quote || letter == '\\' => text.extend(['\\', letter]),
                _ if needs_escape(letter, &valid[at..]) => {
                    octal(&mut text, letter.to_string().as_bytes());
                }
                _ => text.push(letter),
            }
        }
        octal(&mut text, chunk.invalid());
    }
    text
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    #[test]
    fn an_odd_name_is_quoted_for_git_and_for_a_shell() {
        let id = "20260314-092653-589k7f2x".parse().unwrap();
        let place = Place {
            id: &id,
            project: Path::new("/p"),
            cwd: Path::new("/p/sub"),
        };
        let odd = Path::new(OsStr::from_bytes(b"/p/sub/it's \x1b\xff\n"));
        assert_eq!(place.prefixed("a/", odd), r#""a/sub/it's \033\377\n""#);
        assert!(
            place
                .apply_command(odd)
                .ends_with(r" -- $'it\'s \033\377\n'")
        );
        assert_eq!(place.name(Path::new("/p/é x")), "é x");
        assert!(
            place
                .apply_command(Path::new("/p/a b"))
                .ends_with(" -- '/p/a b'")
        );
    }
}
