//! A seeded mix of both sides' edits, git commands and kills, after which the user's files are as the
//! user left them, and nothing of the job's is at a protected path.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use fence_lab::*;

use super::*;

const DIRECTORIES: [&str; 3] = [".", "a", "b/c"];
const NAMES: [&str; 4] = [".envrc", ".mcp.json", ".vscode/t", ".claude/settings.json"];
const STEPS: usize = 60;

struct Mix<'a> {
    lab: &'a Lab,
    random: fastrand::Rng,
    job: Running,
    /// What the user has at each protected path.
    users: BTreeMap<String, String>,
    /// Where this run's job has written.
    jobs: BTreeSet<String>,
    history: Vec<String>,
}

#[test]
fn the_users_work_is_whole_after_any_mix() {
    for seed in 0..3 {
        let lab = Lab::new();
        prepare(
            &lab,
            Who::User,
            "git init -q; git commit -q --allow-empty -m one",
        );
        let mut mix = Mix {
            lab: &lab,
            random: fastrand::Rng::with_seed(seed),
            job: start(&lab),
            users: BTreeMap::new(),
            jobs: BTreeSet::new(),
            history: Vec::new(),
        };
        for step in 0..STEPS {
            let directory = mix.random.choice(DIRECTORIES).unwrap();
            let path = Path::new(directory).join(mix.random.choice(NAMES).unwrap());
            let path = path.strip_prefix(".").unwrap_or(&path).to_str().unwrap();
            match mix.random.u8(..12) {
                0..5 => mix.user_edits(path, step),
                5..9 => mix.job_edits(path),
                9 => mix.user_does("git add -A; git commit -q --allow-empty -m user"),
                10 => mix.job_does("echo job >>notes; git add notes; git commit -qm job notes"),
                _ => mix = mix.next_run(),
            }
        }
        mix.next_run().job.wait().succeeds();
    }
}

fn start(lab: &Lab) -> Running {
    let mut job = strict(lab, "echo up; exec sh -e").fenced("--quiet").spawn();
    job.expect("up\n");
    job
}

impl Mix<'_> {
    fn user_edits(&mut self, path: &str, step: usize) {
        // What the job has made is not the user's to edit.
        let top = path.trim_end_matches("/t");
        if self.jobs.contains(path) && !self.users.contains_key(path) {
            return;
        }
        let text = format!("user{step}");
        let make = format!("mkdir -p $(dirname {path})");
        match self.random.u8(..4) {
            0 if !self.jobs.contains(path) => {
                self.user_does(&format!("rm -f {path}"));
                self.users.remove(path);
                return self.job_does(&format!("while test -e {path}; do sleep 0.01; done"));
            }
            1 => self.user_does(&format!("{make}; echo {text} >{path}")),
            2 => self.user_does(&format!("{make}; rm -f {path}; echo {text} >{path}")),
            _ => self.user_does(&format!("{make}; echo {text} >new; mv new {path}")),
        }
        self.users.insert(path.into(), format!("{text}\n"));
        // Using the moment without a mount is tested elsewhere.
        let has_copy = format!("grep -q \"/files$PWD/{top} $PWD/{top} \" /proc/self/mountinfo");
        self.job_does(&format!("until {has_copy}; do sleep 0.01; done"));
        if !self.jobs.contains(path) {
            self.job_does(&format!(
                "until grep -qsx {text} {path}; do sleep 0.01; done"
            ));
        }
    }

    fn job_edits(&mut self, path: &str) {
        self.job_does(&format!("mkdir -p $(dirname {path}); echo job >>{path}"));
        self.jobs.insert(path.into());
    }

    fn user_does(&mut self, script: &str) {
        self.history.push(format!("user: {script}"));
        prepare(self.lab, Who::User, script);
    }

    fn job_does(&mut self, script: &str) {
        self.history.push(format!("job: {script}"));
        let done = format!("done {}\n", self.history.len());
        self.job.send(&format!("{script}; echo {done}"));
        self.job.expect(&done);
    }

    fn next_run(mut self) -> Self {
        let way = self.random.u8(..3);
        self.history.push(format!("the run ends in way {way}"));
        match way {
            0 => drop(self.job.wait().succeeds()),
            1 => {
                self.job.signal(Signal::SIGKILL);
                self.job.wait();
                eventually("fence is gone", || self.lab.processes().is_empty());
            }
            _ => kill_all(self.lab, self.job),
        }
        self.job = start(self.lab);
        for path in self.users.keys().chain(&self.jobs) {
            let now = std::fs::read_to_string(path).ok();
            let history = self.history.join("\n");
            assert_eq!(
                now.as_ref(),
                self.users.get(path),
                "{path}, after\n{history}"
            );
        }
        let marks = self
            .lab
            .sh("git fsck --no-dangling; git ls-files -v | grep -v ^H");
        marks.run().prints_only("");
        self.jobs.clear();
        self
    }
}
