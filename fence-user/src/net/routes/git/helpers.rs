//! The user's git credential helpers, which fence asks for a repository's token.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, bail};
use fence_core::policy::{Context, Loaded, Repo};
use fence_core::printable::shown;

use crate::net::routes::credential::Credential;
use crate::os::resolved_path::ResolvedPath;
use crate::os::tool;

/// The variables in which the usual helpers find a token or their settings.
const SETTINGS: [&str; 12] = [
    "AWS_*",
    "CLOUDSDK_CONFIG",
    "GCM_*",
    "GH_*",
    "GITHUB_ENTERPRISE_TOKEN",
    "GITHUB_TOKEN",
    "GITLAB_*",
    "GLAB_*",
    "GNUPGHOME",
    "PASSWORD_STORE_DIR",
    "XDG_CACHE_HOME",
    "XDG_DATA_HOME",
];

/// The helpers in the user's and the system's configuration. A checkout's could name any command.
pub struct Helpers<'a> {
    loaded: &'a Loaded,
    context: &'a Context,
    commands: Vec<String>,
}

impl<'a> Helpers<'a> {
    pub fn read(loaded: &'a Loaded, context: &'a Context) -> Self {
        let mut helpers = Self {
            loaded,
            context,
            commands: Vec::new(),
        };
        let list = [
            "config",
            "--null",
            "--get-regexp",
            r"^credential\..*helper$",
        ];
        let output = helpers.git().and_then(|mut git| git.args(list).output());
        let output = output.map(|output| output.stdout).unwrap_or_default();
        let text = String::from_utf8_lossy(&output);
        let entries = text.split('\0').filter_map(|entry| entry.split_once('\n'));
        helpers.commands = entries.map(|(_, command)| command.into()).collect();
        helpers
    }

    /// The files that they name, as in `store --file ~/logins`.
    pub fn files(&self) -> Vec<PathBuf> {
        let paths = self
            .commands
            .iter()
            .flat_map(|command| self.paths_in(command));
        paths.filter(|path| path.is_file()).collect()
    }

    /// The user and the password.
    pub fn login(&self, repo: &Repo) -> Result<Option<(String, Credential)>> {
        self.ensure_no_job_can_change_them()?;
        self.ask(repo)
            .context("cannot ask git's credential helper; install git, or set `token_env`")
    }

    fn ask(&self, repo: &Repo) -> std::io::Result<Option<(String, Credential)>> {
        let mut git = self.git()?;
        git.args(["credential", "fill"]).stdin(Stdio::piped());
        // Nobody may be there to type a password.
        git.env("GIT_TERMINAL_PROMPT", "0").env("GIT_ASKPASS", "");
        let mut child = git.spawn()?;
        if let Some(mut input) = child.stdin.take() {
            input.write_all(format!("url={}\n\n", repo.url).as_bytes())?;
        }
        let output = child.wait_with_output()?;
        let text = String::from_utf8_lossy(&output.stdout);
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
        let login = field("username=").zip(field("password="));
        Ok(login.map(|(user, password)| (user.into(), Credential::new(password.into()))))
    }

    fn ensure_no_job_can_change_them(&self) -> Result<()> {
        let named = self
            .loaded
            .policy
            .files()
            .write
            .iter()
            .map(PathBuf::as_path);
        let writable = named
            .chain(self.loaded.workspace())
            .chain([Path::new("/tmp")]);
        let writable = Vec::from_iter(writable.map(|path| ResolvedPath::of(path).end));
        // `store` only reads its file.
        let programs = self.commands.iter().filter(|it| !it.starts_with("store"));
        for path in programs.flat_map(|command| self.paths_in(command)) {
            let resolved = ResolvedPath::of(&path);
            let mut steps = resolved.links.iter().chain([&resolved.end]);
            if steps.any(|step| writable.iter().any(|top| step.starts_with(top))) {
                bail!(
                    "git's credential helper uses {}, which a job can write; move it out of the job's reach, or set `token_env`",
                    shown(&path)
                );
            }
        }
        Ok(())
    }

    /// Each word of a shell `command` that may be a path. A relative one is taken to be in the home.
    fn paths_in(&self, command: &str) -> Vec<PathBuf> {
        let unquoted = command.replace(['"', '\''], "");
        // Twice, since a variable's default can name another.
        let expanded = self
            .context
            .expand_variables(&self.context.expand_variables(&unquoted));
        let words = expanded
            .split(|letter: char| letter.is_whitespace() || "=:;&|()<>{}`!".contains(letter));
        let mut paths = Vec::new();
        for word in words.filter(|word| word.contains('/')) {
            let inside = word.trim_start_matches(['~', '/']);
            let in_home = self.context.home.as_ref().map(|home| home.join(inside));
            if let Some(path) = in_home
                && path.symlink_metadata().is_ok()
            {
                paths.push(path);
            }
            if let Some(start) = word.find('/') {
                paths.push(PathBuf::from(&word[start..]));
            }
        }
        paths
    }

    /// A git that finds no repository.
    fn git(&self) -> std::io::Result<Command> {
        let named = self.commands.iter().flat_map(|it| tool::variables_in(it));
        let settings = Vec::from_iter(named.chain(SETTINGS));
        let mut git = tool::command("git", &settings, &self.loaded.project, self.context)?;
        git.env("GIT_DIR", "/dev/null");
        Ok(git)
    }
}
