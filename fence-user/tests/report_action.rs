//! The GitHub action's steps, run as a runner runs them: from `action.yml`, against a local
//! repository, with a `fence` that prints how it was called.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

struct Runner {
    dir: TempDir,
    base_ref: &'static str,
}

impl Runner {
    /// A repository whose branches each allow another host, with the pull request checked out.
    fn new(base_ref: &'static str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let setup = r#"
            git init --quiet --initial-branch main server/app && cd server/app
            for branch in main release pull; do
                git checkout --quiet -B $branch
                echo "allow: [$branch.test]" > fence.yaml && touch $branch.yaml && git add .
                git -c user.name=t -c user.email=t@example.com commit --quiet --message t
            done
            git clone --quiet . ../../checkout && git checkout --quiet main
            # The policy's content, each argument, then the environment.
            echo 'for a; do case $a in --policy=*) cat "${a#*=}";; *) echo "$a";; esac; done
                  env >&2; cat "$a"; exit 123' > ../../checkout/run
        "#;
        let mut shell = bash(dir.path(), setup);
        assert!(shell.status().unwrap().success());
        // `fence run …` becomes `sh run …`, which spares the test from executing a file it wrote.
        symlink("/bin/sh", dir.path().join("fence")).unwrap();
        Self { dir, base_ref }
    }

    fn at(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Runs the steps until one fails, and returns the output of the last.
    fn run(&self, inputs: &[(&str, &str)]) -> Output {
        let action = fs::read_to_string(format!("{ROOT}/action.yml")).unwrap();
        let action: Value = serde_saphyr::from_str(&action).unwrap();
        let mut values = HashMap::new();
        let mut set =
            |name: &str, value: &str| values.insert(format!("inputs.{name}"), value.to_owned());
        for (name, input) in action["inputs"].as_object().unwrap() {
            set(name, input["default"].as_str().unwrap_or_default());
        }
        set("token", "s3cr3t");
        set("fence-path", self.at("fence").to_str().unwrap());
        for (name, value) in inputs {
            assert!(set(name, value).is_some(), "no input {name}");
        }

        let mut last = None;
        for step in action["runs"]["steps"].as_array().unwrap() {
            let (id, script) = (step["id"].as_str().unwrap(), step["run"].as_str().unwrap());
            assert!(!script.contains("${{"), "an input would become code");
            let mut shell = bash(&self.at("checkout"), script);
            for (variable, expression) in step["env"].as_object().unwrap() {
                let name = expression
                    .as_str()
                    .unwrap()
                    .trim_matches(['$', '{', ' ', '}']);
                shell.env(variable, &values[name]);
            }
            fs::write(self.at("output"), "").unwrap();
            let output = shell
                .env("GITHUB_ACTION_PATH", ROOT)
                .env("GITHUB_BASE_REF", self.base_ref)
                .env("GITHUB_OUTPUT", self.at("output"))
                .env("GITHUB_REPOSITORY", "app")
                .env(
                    "GITHUB_SERVER_URL",
                    format!("file://{}", self.at("server").display()),
                )
                .env("RUNNER_TEMP", self.dir.path())
                .output()
                .unwrap();
            for line in fs::read_to_string(self.at("output")).unwrap().lines() {
                let (name, value) = line.split_once('=').unwrap();
                values.insert(format!("steps.{id}.outputs.{name}"), value.to_owned());
            }
            if !last.insert(output).status.success() {
                break;
            }
        }
        last.unwrap()
    }
}

fn bash(directory: &Path, script: &str) -> Command {
    let mut command = Command::new("bash");
    command
        .args(["-ec", script])
        .current_dir(directory)
        .env_clear();
    command.env("PATH", std::env::var_os("PATH").unwrap());
    command
}

fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

#[test]
fn inputs_become_flags_and_never_code() {
    let allow = "a.test:443 * $(id)\r\n\n# a comment\n  { host: b.test, ports: [443] }\n--audit";
    let output = Runner::new("main").run(&[
        ("run", "echo \"$HOME\"\nmake"),
        ("allow", allow),
        ("presets", "github"),
        ("fail-on-deny", "true"),
    ]);
    let lines: Vec<_> = text(&output.stdout).lines().collect();
    assert!(lines[0].starts_with("--receipt=") && lines[1].starts_with("--events="));
    let flags = [
        "--preset=github",
        "--allow=a.test:443",
        "--allow=*",
        "--allow=$(id)",
        "--allow={ host: b.test, ports: [443] }",
        "--allow=--audit",
        "--fail-on-deny",
        "--",
        "bash",
    ];
    assert_eq!(lines[2..][..flags.len()], flags);
    assert!(lines.ends_with(&["echo \"$HOME\"", "make"]));
    assert_eq!(output.status.code(), Some(123));
}

#[test]
fn the_policy_is_the_base_branchs_and_the_job_gets_no_token() {
    for (base_ref, expected) in [
        ("release", "allow: [release.test]"),
        ("", "allow: [main.test]"),
    ] {
        let output = Runner::new(base_ref).run(&[("run", "make"), ("policy", "./fence.yaml")]);
        assert_eq!(text(&output.stdout).lines().nth(2), Some(expected));
        let environment = text(&output.stderr);
        assert!(environment.contains("GITHUB_OUTPUT="));
        assert!(!environment.contains("s3cr3t") && !environment.contains("FENCE_INPUT"));
    }
}

#[test]
fn a_mistake_stops_the_step_before_anything_runs() {
    for (base_ref, input, cause) in [
        ("main", ("policy", "pull.yaml"), "not on the base branch"),
        (
            "gone",
            ("policy", "fence.yaml"),
            "Cannot fetch the base branch",
        ),
        ("main", ("fail-on-deny", "yes"), "must be true or false"),
        ("main", ("fence-path", "/missing"), "names no program"),
        ("main", ("run", ""), "is empty"),
    ] {
        let output = Runner::new(base_ref).run(&[("run", "make"), input]);
        assert_eq!(
            (output.status.code(), text(&output.stdout)),
            (Some(125), "")
        );
        assert!(text(&output.stderr).contains(cause), "{output:?}");
    }
}
