//! The source of Rust's own library, for targets whose build of it is not installed.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::shell::{self, run};
use crate::tools;

/// Lets `cargo` take `-Zbuild-std`, with the source in `library`.
pub fn offer_to(cargo: &mut Command, library: &Path) {
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
}

/// Fetches the source if it is missing.
pub fn library() -> Result<PathBuf> {
    const INSIDE: &str = "lib/rustlib/src/rust/library";
    let version = tools::rust_version()?;
    let prefix = shell::cache()?.join(format!("rust-src-{version}"));
    let places = [tools::rust()?.join(INSIDE), prefix.join(INSIDE)];
    let find = || places.iter().find(|it| it.join("core").exists()).cloned();
    if let Some(library) = find() {
        return Ok(library);
    }
    if Command::new("micromamba").arg("--version").output().is_ok() {
        run(Command::new("micromamba")
            .args(["create", "--quiet", "--yes", "--no-deps"])
            .args(["--channel=conda-forge", "--prefix"])
            .arg(&prefix)
            .arg(format!("rust-src={version}")))?;
    } else {
        run(Command::new("rustup").args(["component", "add", "rust-src"]))?;
    }
    find().context("the source of `core` is still missing: run `rustup component add rust-src`")
}
