//! Other tools' policy files.
//!
//! Each file keeps the meaning that it has in its own tool. A restriction that fence cannot enforce
//! is an error, and so is an unknown key that might be a restriction. Settings that have no
//! effect under fence are listed in one warning.

mod claude_code;
mod codex;
mod cursor;
mod detect;
mod harden_runner;
mod host_list;
mod importer;
mod sandbox_runtime;
mod unknown_keys;

use std::path::Path;

use importer::Import;

use super::error::{PolicyError, printable};
use super::format::Format;
use super::reader::Reader;
use super::{document, native, toml_document};

/// Parses `text` into `reader`, in the given format or else the one detected from its content.
pub(super) fn read(
    text: &str,
    format: Option<Format>,
    file: &Path,
    project: &Path,
    reader: &mut Reader,
) -> Result<(), PolicyError> {
    let mut import = Import {
        reader,
        project,
        ignored: Vec::new(),
        allows_star: false,
    };
    match format.or_else(|| detect::from_text(text, file)) {
        Some(Format::HardenRunner) => import.harden_runner(text),
        Some(Format::Hosts) => import.host_list(text),
        Some(Format::Codex) => import.codex(&toml_document::parse(text)?, file),
        format => {
            let root = document::parse(text)?;
            match format.unwrap_or_else(|| detect::from_keys(&root, file)) {
                Format::SandboxRuntime => import.sandbox_runtime(&root),
                Format::ClaudeCode => import.claude_code(&root, file),
                Format::Cursor => import.cursor(&root),
                Format::Cursorsandbox => import.cursorsandbox(&root),
                _ => native::read(&root, project, import.reader),
            }
        }
    }?;
    import.ignored.sort();
    if let Some((line, _)) = import.ignored.first() {
        let keys: Vec<_> = import
            .ignored
            .iter()
            .map(|(_, key)| printable(key))
            .collect();
        import.reader.warn(
            *line,
            &format!("without effect under fence: {}", keys.join(", ")),
        );
    }
    Ok(())
}
