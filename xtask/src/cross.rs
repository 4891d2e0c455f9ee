//! Building for another machine or C library. Zig is the C compiler and the linker, and brings the
//! C libraries. Rust's own library is built from its source, so no rustup target is needed.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::debian::{self, need};
use crate::target::{Libc, Target};
use crate::{shell, toolchain};

const ZIG: &str = "0.17.0";
const ZIGBUILD: &str = "0.24.0";
/// The oldest version with which a glibc build runs.
const GLIBC: &str = "2.28";

/// `cargo build` for `target`.
pub fn cargo_build(target: Target) -> Result<Command> {
    let mut cargo = shell::cargo();
    if target == Target::HOST {
        cargo.arg("build");
        return Ok(cargo);
    }
    let triple = match target.libc {
        Libc::Glibc => format!("{}.{GLIBC}", target.triple()),
        Libc::Musl => {
            // The start-up files come with a rustup target, and otherwise from Zig.
            cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Clink-self-contained=no");
            target.triple()
        }
    };
    cargo
        .args(["zigbuild", "--target", &triple, "--target-dir"])
        .arg(shell::workspace().join("target/cross"))
        .env("CARGO_UNSTABLE_BUILD_STD", "std")
        .env("PATH", shell::path_with(&tools()?.join("bin"))?);
    toolchain::enable_build_std(&mut cargo, &toolchain::library_source()?);
    Ok(cargo)
}

/// The licence of the musl that is linked in.
pub fn musl_licence() -> Result<PathBuf> {
    let script = "import ziglang; print(ziglang.__path__[0])";
    let zig = shell::read(Command::new(tools()?.join("bin/python3")).args(["-c", script]))?;
    Ok(PathBuf::from(zig.trim()).join("lib/libc/musl/COPYRIGHT"))
}

/// A Python environment with Zig and cargo-zigbuild, whose makers publish them there.
fn tools() -> Result<PathBuf> {
    let tools = shell::workspace().join(format!("target/zig-{ZIG}-{ZIGBUILD}"));
    if !tools.join("bin/cargo-zigbuild").exists() {
        debian::install(&[need("python3-venv", "/usr/share/doc/python3-venv")])?;
        shell::run(
            Command::new("/usr/bin/python3")
                .args(["-m", "venv"])
                .arg(&tools),
        )?;
        shell::run(
            Command::new(tools.join("bin/pip"))
                .args(["install", "--quiet", "--disable-pip-version-check"])
                .arg(format!("ziglang=={ZIG}"))
                .arg(format!("cargo-zigbuild=={ZIGBUILD}")),
        )?;
    }
    Ok(tools)
}
