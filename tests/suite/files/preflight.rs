//! `--preflight-only` and `doctor` work out what a run would do, and do none of it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fence_lab::*;

use super::{BOTH, prepare, strict};

/// Gives a run something to do at each of its steps. The tree is large enough for its index to be saved.
const PROJECT: &str =
    "git init -q; echo made-up >key; git add key; git commit -qm one; rm -r .git/info
    mkdir tree; (cd tree; mkdir $(seq 400))
    mkdir ~/.npm ~/runner; echo warm >~/.npm/entry; echo '{}' >~/.claude.json";
const FLAGS: &str = "--preset claude-code --hide key --write ~/new/data";

/// All that can be told of a file but when it was last read.
#[derive(PartialEq)]
struct FileState {
    inode: u64,
    mode: u32,
    modified: (i64, i64),
    changed: (i64, i64),
    content: Option<Vec<u8>>,
    target: Option<PathBuf>,
}

type Snapshot = BTreeMap<PathBuf, FileState>;

/// The home of `who`, which holds the project.
fn snapshot(who: Who) -> Snapshot {
    let mut files = Snapshot::new();
    let mut ahead = vec![PathBuf::from(who.account().home)];
    while let Some(path) = ahead.pop() {
        let file = path.symlink_metadata().unwrap();
        if file.is_dir() {
            for entry in fs::read_dir(&path).unwrap() {
                ahead.push(entry.unwrap().path());
            }
        }
        let state = FileState {
            inode: file.ino(),
            mode: file.mode(),
            modified: (file.mtime(), file.mtime_nsec()),
            changed: (file.ctime(), file.ctime_nsec()),
            content: file.is_file().then(|| fs::read(&path).unwrap()),
            target: fs::read_link(&path).ok(),
        };
        files.insert(path, state);
    }
    files
}

/// The paths that have appeared, gone or changed since `before`.
fn changed_since(before: &Snapshot, who: Who) -> BTreeSet<PathBuf> {
    let now = snapshot(who);
    let paths = before.keys().chain(now.keys());
    paths
        .filter(|path| before.get(*path) != now.get(*path))
        .cloned()
        .collect()
}

fn fence<'lab>(lab: &'lab Lab, who: Who, arguments: &str) -> Job<'lab> {
    let home = who.account().home;
    lab.fence(arguments)
        .by(who)
        .env("GITHUB_OUTPUT", format!("{home}/runner/output"))
        .env("GITHUB_ENV", format!("{home}/runner/env"))
}

#[test]
fn preflight_and_doctor_leave_the_project_and_the_home_as_they_were() {
    let lab = Lab::new();
    for who in BOTH {
        prepare(&lab, who, PROJECT);
        let leave_no_trace = || {
            for arguments in [
                &format!("run --preflight-only {FLAGS}"),
                &format!("start --preflight-only {FLAGS}"),
                "run --preflight-only --files host",
                "doctor",
            ] {
                let before = snapshot(who);
                fence(&lab, who, arguments).run().succeeds();
                assert_eq!(changed_since(&before, who), [].into(), "{arguments}");
            }
        };
        leave_no_trace();

        let before = snapshot(who);
        let run = format!("run {FLAGS} -- true");
        fence(&lab, who, &run).run().succeeds();
        let changed = changed_since(&before, who);
        for path in [
            ".cache",
            ".claude/projects",
            ".config/fence",
            ".local/state/fence/projects",
            ".local/state/fence/held",
            "new/data",
            "project/.git/config",
            "project/.git/info/exclude",
            "runner/env",
            "runner/output",
        ] {
            let path = Path::new(who.account().home).join(path);
            assert!(changed.contains(&path), "{}", path.display());
        }

        // Now there are caches to trim, and copies to bring up to date.
        prepare(&lab, who, "echo '{}' >~/.claude/settings.json");
        leave_no_trace();
    }
}

#[test]
fn preflight_prints_the_rules_for_paths_that_a_run_has_yet_to_make() {
    let lab = Lab::new();
    prepare(&lab, Who::User, PROJECT);
    let preflight = fence(&lab, Who::User, &format!("run --preflight-only {FLAGS}"));
    let first = preflight.run().succeeds();
    for line in [
        "create    /home/alice/new/data\n",
        "writable  /home/alice/new/data\n",
        "writable  /home/alice/runner/output\n",
        "private   /home/alice\n",
        "private   /home/alice/.claude\n",
        "private   /home/alice/project/.git/fence\n",
        "replaced  /home/alice/project/.git/info/exclude\n",
        "hidden    /home/alice/.local/state/fence/projects\n",
        "hidden    /home/alice/project/key\n",
    ] {
        assert!(first.stdout.contains(line), "no {line:?}\n{first}");
    }

    let run = format!("run {FLAGS} -- true");
    fence(&lab, Who::User, &run).run().succeeds();
    let second = preflight.run().succeeds();
    // The sockets of the labs that run beside this one come and go.
    let rules = |run: &Output| {
        let of_home = run.stdout.lines().filter(|it| it.contains("/home/alice"));
        Vec::from_iter(of_home.map(|line| line.trim().to_owned()))
    };
    let mut foreseen = rules(&first);
    foreseen.retain(|line| !line.starts_with("create "));
    assert_eq!(foreseen, rules(&second));
}

#[test]
fn preflight_starts_no_keeper() {
    let lab = Lab::new();
    prepare(&lab, Who::User, PROJECT);
    // Either command prints more than a pipe holds, so it waits while the reader lists the processes.
    let many = "cd tree; for name in $(seq 600); do touch $name.$(printf %0200d 0); done";
    prepare(&lab, Who::User, many);
    let list_processes = format!(
        r#""$@" | {{ read first; for pid in $(find {} -name cgroup.procs -exec cat {{}} +); do
            cat /proc/$pid/comm 2>/dev/null; done; cat >/dev/null; }}"#,
        lab.cgroup_root().display()
    );
    let processes = |rest: &str| {
        let job = lab.fence(format!("run {FLAGS} --hide tree/*.0* {rest}"));
        job.under(&list_processes).run().succeeds().stdout
    };
    let of_preflight = processes("--preflight-only");
    assert!(of_preflight.contains("fence"), "{of_preflight}");
    assert!(!of_preflight.contains("file-keeper"), "{of_preflight}");
    assert!(processes("-- seq 100000").contains("file-keeper"));
}

#[test]
fn a_protected_directory_that_fence_makes_is_not_taken_for_the_jobs() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "git init -q");
    let script = "touch app/.vscode/tasks.json; if touch app/.vscode/fence/a; then exit 1; fi; if mv app moved; then exit 1; fi";
    let run = strict(&lab, script)
        .env("XDG_CONFIG_HOME", "/home/alice/project/app/.vscode")
        .fenced("")
        .run()
        .succeeds();
    assert_eq!(super::flagged(&run), Vec::<String>::new());
    assert_eq!(super::held(&run), ["project/app/.vscode/tasks.json"]);
    assert!(Path::new("app/.vscode/fence").is_dir());
}
