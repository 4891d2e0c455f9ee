//! The coding agents, SDKs, package managers and hook managers that the lab runs, from their makers'
//! packages or conda-forge's. They are unpacked under `target`, and no install script is run.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::conda::{self, Dependencies};
use crate::debian::Archive;
use crate::shell;
use crate::target::Arch;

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
/// As [`NPM`], below `everyday/node_modules`.
const EVERYDAY_NPM: [(&str, &str, &str); 4] = [
    (
        "bun",
        "@oven/bun-linux-x64@1.5.0",
        "@oven/bun-linux-x64/bin/bun",
    ),
    ("husky", "husky@9.1.7", ".bin/husky"),
    (
        "lefthook",
        "lefthook-linux-x64@2.3.3",
        "lefthook-linux-x64/bin/lefthook",
    ),
    ("yarn", "@yarnpkg/cli-dist@4.19.0", ".bin/yarn"),
];
const EVERYDAY_PIP: [&str; 2] = ["pre-commit==4.7.0", "pre-commit-hooks==6.0.0"];
/// Each command from those, and its module.
const EVERYDAY_MODULES: [(&str, &str); 2] = [
    ("end-of-file-fixer", "pre_commit_hooks.end_of_file_fixer"),
    ("pre-commit", "pre_commit"),
];
/// Each is one program, named as its package is.
const CONDA: [(&str, &str); 2] = [("gitea", "1.25.5"), ("git-lfs", "3.7.1")];
/// The forges' own clients, likewise.
const CLIENTS: [(&str, &str); 2] = [("gh", "2.102.0"), ("glab", "1.91.0")];
/// What the mock of GitHub's API is made of.
const GITHUB_SCHEMA: &str = "@octokit/graphql-schema@16.0.0";
const GRAPHQL_SERVER: &str = "graphql-core==3.3.2";
const COSIGN: (&str, &str) = ("cosign", "3.0.4");
const OCSF: [&str; 2] = ["ocsf-json-schema==1.2.0", "jsonschema==4.26.0"];
/// Debian's promtool and rsyslog, with the libraries that only rsyslog needs.
const FLEET_PACKAGES: [&str; 7] = [
    "libestr0",
    "libfastjson4",
    "liblognorm5",
    "librelp0",
    "prometheus",
    "rsyslog",
    "rsyslog-relp",
];
const FNM: (&str, &str) = ("fnm", "1.38.1");

/// Returns the directory that the lab has at `/opt/tools`.
pub fn install() -> Result<PathBuf> {
    let tools = shell::workspace().join("target/tools");
    install_agents(&tools)?;
    install_everyday(&tools)?;
    install_from_conda(&tools, FNM)?;
    for client in CLIENTS {
        install_from_conda(&tools, client)?;
    }
    install_github_schema(&tools)?;
    install_fleet_tools(&tools)?;
    install_forge()
}

/// Adds Gitea and Git LFS to the lab's tools, and returns their directory.
pub fn install_forge() -> Result<PathBuf> {
    let tools = shell::workspace().join("target/tools");
    fs::create_dir_all(tools.join("bin"))?;
    for package in CONDA {
        install_from_conda(&tools, package)?;
    }
    Ok(tools)
}

fn install_agents(tools: &Path) -> Result<()> {
    let wanted = format!("{NPM:?}{PIP:?}{SDKS:?}");
    install_once(tools, &wanted, || {
        eprintln!("xtask: fetching the coding agents");
        fs::create_dir_all(tools.join("bin"))?;
        install_from_npm(tools, "", &NPM)?;
        install_from_pypi(&tools.join("python"), &PIP)?;
        install_from_pypi(&tools.join("sdks"), &SDKS)?;
        link(tools, "uv", "python/bin/uv".as_ref())?;
        wrap_module(tools, "aider", "python", "aider")
    })
}

fn install_everyday(tools: &Path) -> Result<()> {
    let wanted = format!("{EVERYDAY_NPM:?}{EVERYDAY_PIP:?}");
    install_once(&tools.join("everyday"), &wanted, || {
        eprintln!("xtask: fetching the package managers and hook managers");
        install_from_npm(tools, "everyday", &EVERYDAY_NPM)?;
        install_from_pypi(&tools.join("everyday/python"), &EVERYDAY_PIP)?;
        for (name, module) in EVERYDAY_MODULES {
            wrap_module(tools, name, "everyday/python", module)?;
        }
        Ok(())
    })
}

fn install_github_schema(tools: &Path) -> Result<()> {
    let wanted = format!("{GITHUB_SCHEMA}{GRAPHQL_SERVER}");
    install_once(&tools.join("github"), &wanted, || {
        eprintln!("xtask: fetching GitHub's schema");
        npm_install(&tools.join("github"), [GITHUB_SCHEMA])?;
        install_from_pypi(&tools.join("github/python"), &[GRAPHQL_SERVER])
    })
}

fn install_fleet_tools(tools: &Path) -> Result<()> {
    install_from_conda(tools, COSIGN)?;
    let fleet = tools.join("fleet");
    install_once(&fleet, &format!("{OCSF:?}{FLEET_PACKAGES:?}"), || {
        install_from_pypi(&fleet.join("python"), &OCSF)?;
        Archive::open(Arch::HOST)?.unpack(&FLEET_PACKAGES, &fleet.join("debian"))?;
        link(tools, "promtool", "fleet/debian/usr/bin/promtool".as_ref())
    })
}

/// Empties `directory` and calls `fill`, unless it has the `wanted` versions already.
fn install_once(directory: &Path, wanted: &str, fill: impl FnOnce() -> Result<()>) -> Result<()> {
    let versions = directory.join("versions");
    if fs::read_to_string(&versions).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    fs::create_dir_all(directory)?;
    fill()?;
    Ok(fs::write(versions, wanted)?)
}

fn install_from_npm(tools: &Path, prefix: &str, packages: &[(&str, &str, &str)]) -> Result<()> {
    npm_install(&tools.join(prefix), packages.iter().map(|it| it.1))?;
    for (name, _, program) in packages {
        let program = Path::new(prefix).join("node_modules").join(program);
        make_executable(&tools.join(&program))?;
        link(tools, name, &program)?;
    }
    Ok(())
}

fn npm_install<'a>(prefix: &Path, packages: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut npm = Command::new("npm");
    npm.args(["install", "--silent", "--ignore-scripts", "--prefix"]);
    shell::run(npm.arg(prefix).args(packages))
}

fn install_from_pypi(directory: &Path, packages: &[&str]) -> Result<()> {
    let mut pip = Command::new("/usr/bin/python3");
    pip.args(["-m", "pip", "install", "--quiet", "--only-binary=:all:"]);
    shell::run(pip.arg("--target").arg(directory).args(packages))
}

fn install_from_conda(tools: &Path, (name, version): (&str, &str)) -> Result<()> {
    let prefix = PathBuf::from(format!("{name}-{version}"));
    if !tools.join(&prefix).join("bin").exists() {
        let package = format!("{name}={version}");
        conda::install(&package, Dependencies::Skip, &tools.join(&prefix))?;
    }
    link(tools, name, &prefix.join("bin").join(name))
}

/// Puts `program`, a path in `tools`, on the lab's PATH.
fn link(tools: &Path, name: &str, program: &Path) -> Result<()> {
    let link = tools.join("bin").join(name);
    let target = Path::new("..").join(program);
    if fs::read_link(&link).is_ok_and(|old| old == target) {
        return Ok(());
    }
    let _ = fs::remove_file(&link);
    Ok(symlink(target, link)?)
}

/// The same for a Python `module` among the `packages`, a directory in `tools`.
fn wrap_module(tools: &Path, name: &str, packages: &str, module: &str) -> Result<()> {
    let script = tools.join("bin").join(name);
    let command = format!("PYTHONPATH=/opt/tools/{packages} exec /usr/bin/python3 -m {module}");
    fs::write(&script, format!("#!/bin/sh\n{command} \"$@\"\n"))?;
    make_executable(&script)
}

fn make_executable(program: &Path) -> Result<()> {
    Ok(fs::set_permissions(program, Permissions::from_mode(0o755))?)
}
