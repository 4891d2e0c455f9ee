//! Other tools' policy files.
//!
//! Each file keeps the meaning that it has in its own tool. A restriction that fence cannot enforce
//! is an error, and so is an unknown key, which might be a restriction. Settings that have no
//! effect under fence are listed in one warning.

mod cursor;
mod harden_runner;
mod importer;
mod sandbox_runtime;

use std::path::Path;

use super::document::{self, Node};
use super::error::{PolicyError, printable};
use super::format::Format;
use super::native;
use super::reader::Reader;
use importer::Import;

/// Parses `text` into `reader`, in the given format or else the one detected from its keys.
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
    };
    if format == Some(Format::HardenRunner) {
        return import.harden_runner(text);
    }
    let root = document::parse(text)?;
    match format.unwrap_or_else(|| recognise(&root)) {
        Format::SandboxRuntime => import.sandbox_runtime(&root),
        Format::ClaudeCode => import.claude_code(&root, file),
        Format::Cursor => import.cursor(&root),
        Format::Cursorsandbox => import.cursorsandbox(&root),
        Format::Fence | Format::HardenRunner => native::read(&root, project, import.reader),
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

fn recognise(root: &Node) -> Format {
    let has = |node: &Node, keys: &[&str]| keys.iter().any(|key| node.get(key).is_some());
    match root.get("sandbox") {
        _ if has(root, &["allow", "deny", "presets", "files"]) => Format::Fence,
        Some(sandbox)
            if has(sandbox, cursor::SANDBOX_KEYS)
                || has(root, &["networkPolicy", "networkPolicyStrict"]) =>
        {
            Format::Cursorsandbox
        }
        Some(_) => Format::ClaudeCode,
        None if has(root, &["network", "filesystem"]) => Format::SandboxRuntime,
        None if has(root, cursor::SANDBOX_KEYS)
            || has(root, &["networkPolicy", "networkPolicyStrict"]) =>
        {
            Format::Cursor
        }
        None if has(root, &["permissions"]) => Format::ClaudeCode,
        None => Format::Fence,
    }
}
