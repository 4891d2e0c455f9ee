//! What each side may do next. `number` makes a step's content its own.

use fastrand::Rng;

const ORDINARY: [&str; 2] = ["notes", "src/main"];
/// The files that a job may not change, each with the protected path that it is in.
const TRACKED: [(&str, &str); 4] = [
    (".mcp.json", ".mcp.json"),
    (".vscode/tasks.json", ".vscode"),
    ("src/.envrc", "src/.envrc"),
    ("secret", "secret"),
];
/// Likewise. Either side may make these, and git never tracks them.
const UNTRACKED: [(&str, &str); 7] = [
    (".envrc", ".envrc"),
    (".claude/settings.json", ".claude/settings.json"),
    (".cursor/mcp.json", ".cursor"),
    (".cursor/rules/one", ".cursor"),
    (".vscode/launch.json", ".vscode"),
    (".git/hooks/pre-push", ".git/hooks"),
    (".git/hooks/post-update", ".git/hooks"),
];

pub struct Step {
    pub script: String,
    pub effect: Effect,
}

/// What a step of the job's does to the user's project in `workspace` mode.
#[derive(PartialEq)]
pub enum Effect {
    Live,
    /// Nothing that outlasts the run.
    Held {
        protected: String,
    },
}

pub fn of_user(random: &mut Rng, number: usize) -> String {
    let text = format!("user-{number}");
    match random.usize(..16) {
        0 => save(pick(random, &ORDINARY), &text, random),
        1..4 => save(pick(random, &TRACKED).0, &text, random),
        4..7 => save(pick(random, &UNTRACKED).0, &text, random),
        7 => format!("rm -f {}", pick(random, &UNTRACKED).0),
        8 => format!(
            "git config {} {text}",
            pick(random, &["user.email", "alias.mine"])
        ),
        9 => format!("git commit -qam {text}"),
        10 => pick(random, &["git stash -q", "git stash -q; git stash pop -q"]).into(),
        11 => format!("git switch -q {}", pick(random, &["main", "other"])),
        12 => pick(random, &["git gc -q --prune=now", "git checkout -q -- ."]).into(),
        13 => format!(
            "git init -q {text}; echo {text} >{text}/.git/hooks/pre-push; echo {text} >{text}/.envrc"
        ),
        14 => format!("set -- user-*/; if test -e $1; then mv $1 {text}; fi"),
        _ => format!("mkdir -p deep-{number}/a; echo {text} >deep-{number}/a/.mcp.json"),
    }
}

pub fn of_job(random: &mut Rng, number: usize) -> Step {
    let text = format!("job-{number}");
    let live = |script| Step {
        script,
        effect: Effect::Live,
    };
    let (file, protected) = pick(random, &[&TRACKED[..], &UNTRACKED].concat());
    match random.usize(..14) {
        0 | 1 => live(save(pick(random, &ORDINARY), &text, random)),
        2 => live(format!(
            "echo {text} >>notes; git commit -qm {text} -- notes"
        )),
        3 => live(format!("git branch {text}; git status -s; git gc -q")),
        4..8 => held(
            format!("mkdir -p $(dirname {file}); echo {text} >{file}"),
            protected,
        ),
        8 => held(format!("sed -i 's/.*/{text}/' {file}"), protected),
        9 => held(
            format!("rm -rf {}", pick(random, &[file, protected])),
            protected,
        ),
        10 => {
            let (file, protected) = pick(random, &TRACKED);
            held(format!("chmod +x {file}; echo {text} >>{file}"), protected)
        }
        11 => {
            let key = pick(random, &["core.fsmonitor", "user.email", "alias.mine"]);
            held(format!("git config {key} {text}"), ".git/config")
        }
        _ => plant(random, number),
    }
}

/// Makes a protected path that the user never does.
pub fn plant(random: &mut Rng, number: usize) -> Step {
    let name = pick(random, &[".mcp.json", ".idea/run.xml"]);
    let write = |top| format!("mkdir -p $(dirname {top}/{name}); echo job-{number} >{top}/{name}");
    let script = if random.bool() {
        write(format!("job-{number}"))
    } else {
        format!(
            "{}; mv draft-{number} job-{number}",
            write(format!("draft-{number}"))
        )
    };
    held(script, &format!("job-{number}/{name}"))
}

/// Only for a job in a copy.
pub fn destructive(random: &mut Rng, number: usize) -> Step {
    let scripts = [
        "git reset -q --hard HEAD~",
        "git clean -qffdx",
        "git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now",
        "git switch -qC main; git branch -qD other",
        "git add -A; git commit -qm all",
        "chmod -R u+w .git; find .git/objects -type f -exec truncate -s 0 {} +",
        "mv src src-old",
        "rm -rf ./* .git",
    ];
    held(pick(random, &scripts).into(), &format!("job-{number}"))
}

fn held(script: String, protected: &str) -> Step {
    let protected = protected.into();
    Step {
        script,
        effect: Effect::Held { protected },
    }
}

/// In one of the ways that editors have.
fn save(file: &str, text: &str, random: &mut Rng) -> String {
    let write = match random.usize(..3) {
        0 => format!("echo {text} >{file}"),
        1 => format!("echo {text} >{file}.new; mv {file}.new {file}"),
        _ => format!("rm -f {file}; echo {text} >{file}"),
    };
    format!("mkdir -p $(dirname {file}); {write}")
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
