//! The coding agents, SDKs and package managers that the lab runs, from their makers' packages, and a
//! forge from conda-forge. They are unpacked under `target`, and no install script is run.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::conda::{self, Dependencies};
use crate::shell;

/// Each command, its package, and its program below `node_modules`.
const NPM: [(&str, &str, &str); 6] = [
    (
        "claude",
        "@anthropic-ai/claude-code@2.1.358",
        "@anthropic-ai/claude-code-linux-x64/claude",
    ),
    ("codex", "@openai/codex@0.177.3", ".bin/codex"),
    ("copilot", "@github/copilot@1.0.102", ".bin/copilot"),
    ("gemini", "@google/gemini-cli@0.72.0", ".bin/gemini"),
    (
        "opencode",
        "opencode-ai@1.19.5",
        "opencode-linux-x64/bin/opencode",
    ),
    ("pnpm", "pnpm@12.30.1", "@pnpm/exe.linux-x64/pnpm"),
];
const PIP: [&str; 2] = ["aider-chat==0.86.2", "uv==0.13.15"];
/// Apart from the others, since aider pins an old `openai`.
const SDKS: [&str; 3] = [
    "anthropic==2.25.0",
    "google-genai==3.12.0",
    "openai==3.76.1",
];
/// Each is one program, named as its package is.
const CONDA: [(&str, &str); 2] = [("gitea", "1.25.5"), ("git-lfs", "3.7.1")];
const AIDER: &str =
    "#!/bin/sh\nPYTHONPATH=/opt/tools/python exec /usr/bin/python3 -m aider \"$@\"\n";

/// Returns the directory that the lab has at `/opt/tools`.
pub fn install() -> Result<PathBuf> {
    install_agents(&shell::workspace().join("target/tools"))?;
    install_forge()
}

/// Adds Gitea and Git LFS to the lab's tools, and returns their directory.
pub fn install_forge() -> Result<PathBuf> {
    let tools = shell::workspace().join("target/tools");
    fs::create_dir_all(tools.join("bin"))?;
    for (name, version) in CONDA {
        let prefix = format!("{name}-{version}");
        if !tools.join(&prefix).join("bin").exists() {
            let package = format!("{name}={version}");
            conda::install(&package, Dependencies::Skip, &tools.join(&prefix))?;
        }
        let link = tools.join("bin").join(name);
        let _ = fs::remove_file(&link);
        symlink(format!("../{prefix}/bin/{name}"), link)?;
    }
    Ok(tools)
}

fn install_agents(tools: &Path) -> Result<()> {
    let versions = tools.join("versions");
    let wanted = format!("{NPM:?}{PIP:?}{SDKS:?}");
    if fs::read_to_string(&versions).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    eprintln!("xtask: fetching the coding agents");
    if tools.exists() {
        fs::remove_dir_all(tools)?;
    }
    let bin = tools.join("bin");
    fs::create_dir_all(&bin)?;
    let mut npm = Command::new("npm");
    npm.args(["install", "--silent", "--ignore-scripts", "--prefix"])
        .arg(tools);
    shell::run(npm.args(NPM.map(|(_, package, _)| package)))?;
    for (name, _, program) in NPM {
        symlink(Path::new("../node_modules").join(program), bin.join(name))?;
    }
    for (directory, packages) in [("python", &PIP[..]), ("sdks", &SDKS)] {
        let mut pip = Command::new("/usr/bin/python3");
        pip.args([
            "-m",
            "pip",
            "install",
            "--quiet",
            "--only-binary=:all:",
            "--target",
        ]);
        shell::run(pip.arg(tools.join(directory)).args(packages))?;
    }
    symlink("../python/bin/uv", bin.join("uv"))?;
    fs::write(bin.join("aider"), AIDER)?;
    shell::run(Command::new("chmod").arg("755").arg(bin.join("aider")))?;
    Ok(fs::write(versions, wanted)?)
}
