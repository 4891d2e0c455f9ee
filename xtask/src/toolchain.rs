//! The Rust toolchain that builds fence, and the source of its library, for targets whose build of
//! that library is not installed.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::conda::{self, Dependencies};
use crate::shell::{self, run};

/// The toolchain's directory, which the lab has at `/opt/rust`.
pub fn sysroot() -> Result<PathBuf> {
    let printed = shell::read(Command::new("rustc").args(["--print", "sysroot"]))?;
    Ok(printed.trim().into())
}

/// The toolchain's version, such as `1.95.0`.
pub fn version() -> Result<String> {
    let line = shell::read(Command::new("rustc").arg("--version"))?;
    let version = line.split(' ').nth(1).context("rustc has no version")?;
    Ok(version.into())
}

/// Lets `cargo` take `-Zbuild-std`, with the source in `library`.
pub fn enable_build_std(cargo: &mut Command, library: &Path) {
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
}

/// The directory of the library's source, which is fetched if it is missing.
pub fn library_source() -> Result<PathBuf> {
    const INSIDE: &str = "lib/rustlib/src/rust/library";
    let version = version()?;
    let prefix = shell::cache()?.join(format!("rust-src-{version}"));
    let places = [sysroot()?.join(INSIDE), prefix.join(INSIDE)];
    let find = || places.iter().find(|it| it.join("core").exists()).cloned();
    if let Some(library) = find() {
        return Ok(library);
    }
    if conda::is_available() {
        conda::install(&format!("rust-src={version}"), Dependencies::Skip, &prefix)?;
    } else {
        run(Command::new("rustup").args(["component", "add", "rust-src"]))?;
    }
    find().context("the source of `core` is still missing: run `rustup component add rust-src`")
}
