//! The commands of the real binary that read policies and records. Nothing here needs privilege or a network.

mod agents;
mod files;
mod history;
mod imports;
mod init;
mod released;
mod routes;
mod rules;
mod suggest;
mod trust;
mod wildcards;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// A home directory with a repository in it.
struct User {
    _directory: tempfile::TempDir,
    home: PathBuf,
    project: PathBuf,
}

struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

impl User {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        let project = home.join("project");
        fs::create_dir_all(project.join(".git")).unwrap();
        Self {
            _directory: directory,
            home,
            project,
        }
    }

    /// Writes a file, at a path from the project.
    fn write(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fence"));
        command
            .args(arguments)
            .env_clear()
            .env("HOME", &self.home)
            .current_dir(&self.project)
            .stdin(Stdio::null());
        command
    }

    fn fence(&self, arguments: &[&str]) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    fn fence_in(&self, directory: &str, arguments: &[&str]) -> Outcome {
        Outcome::of(
            self.command(arguments)
                .current_dir(self.project.join(directory)),
        )
    }

    /// Runs `fence check` on a policy file with this content.
    fn check_file(&self, content: impl AsRef<[u8]>, flags: &[&str]) -> Outcome {
        self.write("policy", content);
        self.fence(&[&["check", "--policy", "policy"], flags].concat())
    }

    #[track_caller]
    fn verdicts(&self, flags: &[&str], allowed: &[&str], denied: &[&str]) {
        for (targets, code) in [(allowed, 0), (denied, 1)] {
            for target in targets {
                self.fence(&[&["check", target], flags].concat())
                    .exits(code);
            }
        }
    }
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code().unwrap(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    fn exits(&self, code: i32) -> &Self {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn prints(&self, text: &str) -> &Self {
        assert!(
            self.stdout.contains(text),
            "no {text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    fn warns(&self, text: &str) -> &Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    fn omits(&self, text: &str) -> &Self {
        let both = format!("{}{}", self.stdout, self.stderr);
        assert!(!both.contains(text), "{text:?} in:\n{both}");
        self
    }

    /// The terms that `fence check` lists as in force, without their origins.
    #[track_caller]
    fn in_force(&self) -> Vec<&str> {
        let (_, listing) = self.exits(0).stdout.split_once("in force:\n").unwrap();
        let lines = listing.lines().take_while(|line| !line.is_empty());
        lines
            .filter_map(|line| Some(line.rsplit_once("  (")?.0.trim()))
            .collect()
    }
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}
