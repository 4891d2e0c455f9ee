//! Fetches a policy file from the base branch, where a pull request cannot have changed it.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

/// Saves the repository's file `path` in `directory`, and returns the copy's path.
pub(super) fn fetch(path: &str, token: &str, directory: &Path) -> Result<PathBuf> {
    let variable = |name| env::var(name).unwrap_or_default();
    let server = variable("GITHUB_SERVER_URL");
    let reference = match variable("GITHUB_BASE_REF").as_str() {
        "" => "HEAD".into(),
        branch => format!("refs/heads/{branch}"),
    };
    // Outside the checkout, from which git would take settings.
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.current_dir(directory)
            .arg("--git-dir=base.git")
            .args(arguments);
        git
    };
    let succeeds =
        |git: &mut Command| anyhow::Ok(git.status().context("cannot run git")?.success());
    ensure!(
        succeeds(&mut git(&["init", "--quiet", "--bare"]))?,
        "cannot make a repository in {}",
        directory.display()
    );

    let url = format!("{server}/{}", variable("GITHUB_REPOSITORY"));
    let credentials = BASE64_STANDARD.encode(format!("x-access-token:{token}"));
    let mut fetch = git(&[
        "fetch",
        "--quiet",
        "--no-tags",
        "--depth=1",
        &url,
        &reference,
    ]);
    // The token goes in the environment, where no other user's process can read it.
    fetch.envs([
        ("GIT_TERMINAL_PROMPT", "0"),
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", &format!("http.{server}/.extraHeader")),
        (
            "GIT_CONFIG_VALUE_0",
            &format!("Authorization: Basic {credentials}"),
        ),
    ]);
    ensure!(
        succeeds(&mut fetch)?,
        "cannot fetch the base branch: give the job the permission 'contents: read'"
    );

    let (file, blob) = (
        directory.join("policy"),
        format!("FETCH_HEAD:{}", path.trim_start_matches("./")),
    );
    ensure!(
        succeeds(git(&["cat-file", "blob", &blob]).stdout(File::create(&file)?))?,
        "the policy file is not on the base branch: merge it first, or use the 'allow' input"
    );
    fs::remove_dir_all(directory.join("base.git"))?;
    Ok(file)
}
