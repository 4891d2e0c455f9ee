//! Patterns for git's ignore files.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A pattern that matches `path`. A byte that cannot be written in one becomes `?`.
pub fn as_pattern(path: &Path) -> String {
    let mut pattern = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                '*' | '?' | '[' | '\\' | ' ' => pattern.extend(['\\', letter]),
                _ if letter.is_ascii_control() => pattern.push('?'),
                _ => pattern.push(letter),
            }
        }
        pattern += &"?".repeat(chunk.invalid().len());
    }
    pattern
}
