//! Builds the kernel programs into the objects that `fence` embeds, with the same bytes everywhere.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{cache, cargo, path_with, read, run, user_directory, workspace};
use crate::toolchain;

/// The compiler and linker decide the object's bytes, so both are fixed.
const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const TARGET: &str = "bpfel-unknown-none";
/// Each object, with its features.
const OBJECTS: [(&str, &str); 2] = [
    ("fence-user/crates/helper/src/ebpf/run.bpf.o", ""),
    ("fence-user/crates/helper/src/ebpf/attach.bpf.o", "attach"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if a committed object differs from the source's
    #[arg(long)]
    check: bool,
    /// Lint the programs instead of building them
    #[arg(long, conflicts_with = "check")]
    clippy: bool,
}

pub fn build(args: &Args) -> Result<()> {
    let tools = Tools::set_up()?;
    for (object, features) in OBJECTS {
        build_one(&tools, object, features, args)?;
    }
    Ok(())
}

fn build_one(tools: &Tools, object: &str, features: &str, args: &Args) -> Result<()> {
    let features = format!("--features={features}");
    if args.clippy {
        return run(tools
            .cargo("clippy")?
            .args([&features, "--", "-D", "warnings"]));
    }
    run(tools.cargo("build")?.arg(features))?;
    let built = target_dir().join(TARGET).join("ebpf/fence-ebpf");
    let stripped = built.with_extension("o");
    let host = read(Command::new("rustc").args(["--print", "host-tuple"]))?;
    let objcopy = tools
        .sysroot
        .join("lib/rustlib")
        .join(host.trim())
        .join("bin/rust-objcopy");
    run(Command::new(objcopy)
        .env("LD_LIBRARY_PATH", tools.sysroot.join("lib"))
        .args(["--strip-debug", "--remove-section=.rel.BTF.ext"])
        .args([&built, &stripped]))?;
    let mut bytes = fs::read(&stripped)?;
    drop_line_info(&mut bytes)?;
    let committed = workspace().join(object);
    if fs::read(&committed).is_ok_and(|old| old == bytes) {
        println!("{object} matches its source");
        return Ok(());
    }
    ensure!(
        !args.check,
        "{object} differs from its source: run `cargo xtask ebpf` and commit it"
    );
    fs::write(&committed, bytes).with_context(|| format!("cannot write {object}"))
}

/// Sets the length of the line records in `.BTF.ext` to zero. The loader and the kernel would go through
/// them at every start, only to quote source lines in the verifier's log.
fn drop_line_info(object: &mut [u8]) -> Result<()> {
    /// The magic number, the version, the flags and the header's length.
    const HEADER: [u8; 8] = [0x9f, 0xeb, 1, 0, 32, 0, 0, 0];
    /// The offset of the field `line_info_len` in the header.
    const LINE_INFO_LEN: usize = 20;
    let header = object.windows(HEADER.len()).position(|it| it == HEADER);
    let field = header.context("the object has no .BTF.ext")? + LINE_INFO_LEN;
    object[field..field + size_of::<u32>()].fill(0);
    Ok(())
}

fn target_dir() -> PathBuf {
    workspace().join("target/ebpf")
}

struct Tools {
    sysroot: PathBuf,
    linker: PathBuf,
    library: PathBuf,
}

impl Tools {
    fn set_up() -> Result<Self> {
        let version = toolchain::version()?;
        ensure!(
            version == RUST,
            "the object is built with Rust {RUST}, and this is {version}: run `rustup toolchain install \
             {RUST}`, then `cargo +{RUST} xtask ebpf`"
        );
        let sysroot = toolchain::sysroot()?;
        Ok(Self {
            linker: linker(&sysroot, &cache()?)?,
            library: toolchain::library_source()?,
            sysroot,
        })
    }

    fn cargo(&self, verb: &str) -> Result<Command> {
        let mut flags = vec![
            r#"--cfg=bpf_target_arch="x86_64""#.to_owned(),
            "-Ctarget-cpu=v3".to_owned(),
            "-Clink-arg=--btf".to_owned(),
            // Otherwise zeroing a structure calls a byte loop, whose every turn the verifier walks.
            "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
            format!("-Clinker={}", self.linker.display()),
        ];
        // The last match wins, and cargo's directory or the library may lie inside the workspace.
        let mut directories = vec![
            (workspace().to_owned(), "fence"),
            (self.library.clone(), "library"),
        ];
        run(cargo().args(["fetch", "--locked", "--quiet"]))?;
        for registry in fs::read_dir(user_directory("CARGO_HOME", ".cargo")?.join("registry/src"))?
        {
            directories.push((registry?.path(), "crates"));
        }
        let remap =
            |(from, to): (PathBuf, _)| format!("--remap-path-prefix={}={to}", from.display());
        flags.extend(directories.into_iter().map(remap));
        let path = path_with(
            self.linker
                .parent()
                .context("the linker has no directory")?,
        )?;
        let mut command = cargo();
        command
            .args([
                verb,
                "--locked",
                "--package=fence-ebpf",
                "--profile=ebpf",
                "-Zbuild-std=core",
            ])
            .args(["--target", TARGET, "--target-dir"])
            .arg(target_dir())
            .env("PATH", path)
            .env("LD_LIBRARY_PATH", self.sysroot.join("lib"))
            .env(
                "RUSTC_WRAPPER",
                workspace().join("xtask/src/stable-symbols.sh"),
            )
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        toolchain::enable_build_std(&mut command, &self.library);
        Ok(command)
    }
}

/// bpf-linker, linked against the compiler's own LLVM so that no LLVM package is needed.
fn linker(sysroot: &Path, cache: &Path) -> Result<PathBuf> {
    let root = cache.join(format!("bpf-linker-{LINKER}"));
    let linker = root.join("bin/bpf-linker");
    if linker.exists() {
        return Ok(linker);
    }
    let llvm = fs::read_dir(sysroot.join("lib"))?
        .flatten()
        .find(|file| {
            file.file_name()
                .to_string_lossy()
                .starts_with("libLLVM.so.")
        })
        .context("this Rust has no shared LLVM: use the toolchain that rustup installs")?;
    let links = root.join("llvm/lib");
    let _ = fs::remove_dir_all(&links);
    fs::create_dir_all(&links)?;
    symlink(llvm.path(), links.join(llvm.file_name()))?;
    symlink(llvm.path(), links.join("libLLVM.so"))?;
    run(cargo()
        .args(["install", "bpf-linker", "--version", LINKER, "--locked"])
        // LLVM does the work, so an optimised build would only take longer to make.
        .arg("--debug")
        .args(["--no-default-features", "--features=llvm-22", "--root"])
        .arg(&root)
        .env("LLVM_PREFIX", root.join("llvm")))?;
    Ok(linker)
}
