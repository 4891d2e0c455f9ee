//! Fetches files from the base branch, where a pull request cannot have changed them.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use fence_sys::program;

const GIT_DIR: &str = "base.git";

/// The tip of the base branch, in a repository under the step's directory.
pub(super) struct BaseBranch<'a> {
    directory: &'a Path,
    git: PathBuf,
}

impl<'a> BaseBranch<'a> {
    pub fn fetch(token: &str, directory: &'a Path) -> Result<Self> {
        let branch = Self {
            directory,
            git: program::find("git").context("install git")?,
        };
        let variable = |name| env::var(name).unwrap_or_default();
        let server = variable("GITHUB_SERVER_URL");
        let reference = match variable("GITHUB_BASE_REF").as_str() {
            "" => "HEAD".into(),
            branch => format!("refs/heads/{branch}"),
        };
        ensure!(
            succeeds(&mut branch.git(&["init", "--quiet", "--bare"]))?,
            "cannot make a repository in {}",
            directory.display()
        );

        let url = format!("{server}/{}", variable("GITHUB_REPOSITORY"));
        let credentials = BASE64_STANDARD.encode(format!("x-access-token:{token}"));
        let mut fetch = branch.git(&[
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
        Ok(branch)
    }

    /// Saves the repository's file `path`, and returns the copy's path.
    pub fn policy(&self, path: &str) -> Result<PathBuf> {
        let file = self.directory.join("policy");
        let blob = format!("FETCH_HEAD:{}", path.trim_start_matches("./"));
        ensure!(
            succeeds(
                self.git(&["cat-file", "blob", &blob])
                    .stdout(File::create(&file)?)
            )?,
            "the policy file is not on the base branch: merge it first, or use the 'allow' input"
        );
        Ok(file)
    }

    /// Saves the repository's file or folder `path`, and returns the copy's path.
    pub fn baseline(&self, path: &str) -> Result<PathBuf> {
        fs::create_dir(self.directory.join("baseline"))?;
        let options = [
            "--work-tree=baseline",
            "--literal-pathspecs",
            "-c",
            "core.symlinks=false",
        ];
        ensure!(
            succeeds(
                self.git(&options)
                    .args(["checkout", "--quiet", "FETCH_HEAD", "--", path])
            )?,
            "the baseline is not on the base branch: merge it first"
        );
        Ok(self.directory.join("baseline").join(path))
    }

    /// git runs outside the checkout, so that it takes no settings from there.
    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = program::command_at(&self.git);
        git.envs(env::vars_os().filter(|(name, _)| program::is_among(name, &["GIT_SSL_*"])));
        git.current_dir(self.directory)
            .args(["--git-dir", GIT_DIR])
            .args(arguments);
        git
    }
}

impl Drop for BaseBranch<'_> {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.directory.join(GIT_DIR));
    }
}

fn succeeds(git: &mut Command) -> Result<bool> {
    Ok(git.status().context("cannot run git")?.success())
}
