//! The licences of the crates that fence is built from, which must travel with the binary.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;

use anyhow::{Context, Result};
use cargo_metadata::{MetadataCommand, Package};

use crate::shell;

/// A list of the crates, and then each distinct licence text under the crates that carry it.
pub fn text() -> Result<String> {
    let linked = shell::read(shell::cargo().args([
        "tree",
        "--locked",
        "--package=fence-user",
        "--package=fence-ebpf",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
    ]))?;
    let metadata =
        shell::read(shell::cargo().args(["metadata", "--locked", "--format-version=1"]))?;

    let mut notices = String::from("fence is built from these crates.\n\n");
    let mut carriers = BTreeMap::<_, Vec<_>>::new();
    for package in MetadataCommand::parse(metadata)?.packages {
        let name = format!("{} v{}", package.name, package.version);
        let is_linked = |line: &str| line.trim_end_matches(" (*)") == name;
        if linked.lines().any(is_linked) {
            let terms = package.license.as_deref().unwrap_or("see its text");
            writeln!(notices, "{name}: {terms}")?;
            for text in licence_files(&package)? {
                carriers.entry(text).or_default().push(name.clone());
            }
        }
    }
    for (text, names) in carriers {
        write!(notices, "\n==== {} ====\n\n{text}\n", names.join(", "))?;
    }
    Ok(notices)
}

fn licence_files(package: &Package) -> Result<Vec<String>> {
    let directory = package.manifest_path.parent().context("no directory")?;
    let mut texts = Vec::new();
    for entry in directory.read_dir_utf8()? {
        let entry = entry?;
        let name = entry.file_name().to_ascii_uppercase();
        let starts = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];
        if starts.iter().any(|start| name.starts_with(start)) && entry.path().is_file() {
            let bytes = fs::read(entry.path())?;
            texts.push(String::from_utf8_lossy(&bytes).trim_end().into());
        }
    }
    Ok(texts)
}
