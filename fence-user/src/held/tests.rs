//! A store from its filling to its apply, with a shell in place of the job and no jail.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use fence_core::policy::Context;

use super::*;
use crate::run_id::new_run_id;

struct Fixture {
    top: tempfile::TempDir,
    project: PathBuf,
    held: Held,
    context: Context,
}

impl Fixture {
    /// An empty project, and a store that does not have it yet.
    fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        let project = top.path().canonicalize().unwrap().join("project");
        fs::create_dir(&project).unwrap();
        let about = About::new(&project, Mode::Copy);
        Self {
            held: Held::create(top.path(), &new_run_id(), about).unwrap(),
            context: Context::without_files(Default::default()),
            project,
            top,
        }
    }

    fn with(script: &str) -> Self {
        let fixture = Self::new();
        fixture.user(script);
        fixture.fill();
        fixture
    }

    fn fill(&self) {
        let mut recorder = self.held.recorder();
        let is_git = |path: &Path| path.ends_with(".git");
        recorder.hold(&self.project, &is_git).unwrap();
        recorder.finish().unwrap();
    }

    fn copy(&self) -> PathBuf {
        self.held.path_of(&self.project)
    }

    fn user(&self, script: &str) -> String {
        sh(&self.project, script)
    }

    fn job(&self, script: &str) {
        sh(&self.copy(), script);
    }

    fn review(&self, named: &[&str]) -> Review<'_> {
        let paths = named.iter().map(|name| self.project.join(name));
        Review::open(&self.held, Selection(paths.collect()), &self.context).unwrap()
    }

    /// Each listed change, after `!` if it is protected and `?` if it is ignored.
    fn changes(&self) -> String {
        let review = self.review(&[]);
        let names = review.changes.listed().map(|change| {
            let mark = match change.class {
                Class::Ordinary => "",
                Class::Protected { .. } => "!",
                Class::Ignored { .. } => "?",
            };
            format!("{mark}{}", self.name(&change.path))
        });
        Vec::from_iter(names).join(" ")
    }

    /// Returns the paths in conflict.
    fn apply(&self, named: &[&str]) -> String {
        let Outcome::Conflicts(conflicts) = self.review(named).apply().unwrap() else {
            return String::new();
        };
        Vec::from_iter(conflicts.iter().map(|it| self.name(&it.path))).join(" ")
    }

    fn name(&self, path: &Path) -> String {
        let name = path.strip_prefix(&self.project).unwrap();
        name.display().to_string()
    }
}

fn sh(directory: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-ec", script])
        .current_dir(directory)
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    output.stdout.escape_ascii().to_string()
}

/// Every name with its type, mode, target and content.
fn snapshot(directory: &Path) -> String {
    let script = "find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {} + | sort";
    sh(directory, script)
}

/// Makes, replaces and removes things at a few names, so that every type meets every other.
fn shuffle(random: &mut fastrand::Rng, directory: &Path, depth: usize) {
    for name in [&b"a"[..], b"b c", b"\xff\n%41"] {
        let path = directory.join(OsStr::from_bytes(name));
        let choice = random.u8(..8);
        if choice < 4 {
            Tree::real().unwrap().remove(&path).unwrap();
        }
        match choice {
            0 => {
                fs::write(&path, vec![random.u8(..2); random.usize(..3)]).unwrap();
                let mode = random.choice([0o644, 0o755, 0o600]).unwrap();
                fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
            }
            1 => symlink(random.choice(["a", "..", "missing"]).unwrap(), &path).unwrap(),
            2 => fs::create_dir(&path).unwrap(),
            _ => {}
        }
        let is_directory = path.symlink_metadata().is_ok_and(|it| it.is_dir());
        if is_directory && depth > 0 {
            shuffle(random, &path, depth - 1);
            shuffle(random, &path, depth - 1);
        }
    }
}

fn shuffled(seed: u64) -> Fixture {
    let mut random = fastrand::Rng::with_seed(seed);
    let fixture = Fixture::new();
    for _ in 0..4 {
        shuffle(&mut random, &fixture.project, 2);
    }
    fixture.fill();
    shuffle(&mut random, &fixture.copy(), 2);
    fixture
}

#[test]
fn an_apply_makes_the_project_look_as_the_job_left_it() {
    for seed in 0..60 {
        let fixture = shuffled(seed);
        assert_eq!(fixture.apply(&[]), "", "seed {seed}");
        assert_eq!(
            snapshot(&fixture.project),
            snapshot(&fixture.copy()),
            "seed {seed}"
        );
    }
}

#[test]
fn paths_can_be_applied_one_after_another() {
    for seed in 60..100 {
        let fixture = shuffled(seed);
        for named in [&["a/a"][..], &["b c"], &[]] {
            assert_eq!(fixture.apply(named), "", "seed {seed}");
        }
        assert_eq!(
            snapshot(&fixture.project),
            snapshot(&fixture.copy()),
            "seed {seed}"
        );
    }
}

#[test]
fn an_apply_that_stopped_between_a_removal_and_its_replacement_can_be_finished() {
    let fixture = Fixture::with("mkdir d; echo 1 | tee f d/x >done");
    fixture.job("rm -r f d; mkdir f; echo 2 | tee f/y d >done");
    fixture.user("rm -r f d; echo 2 >done; echo half >.fence-draft");
    assert_eq!(fixture.apply(&[]), "d f");
    fixture.held.marks().set(marks::Mark::Applying, "").unwrap();
    assert_eq!(fixture.apply(&[]), "");
    assert_eq!(snapshot(&fixture.project), snapshot(&fixture.copy()));
}

#[test]
fn each_kind_of_conflict_is_named_and_changes_nothing() {
    let cases = [
        ("echo job >f", "echo user >f", "f"),
        ("echo job >f", "rm f", "f"),
        ("rm f", "echo user >f", "f"),
        ("echo job >new", "echo user >new", "new"),
        ("echo job >f", "rm f; mkfifo f", "f"),
        ("echo job >d/new", "mv d e; ln -s e d", "d/new"),
        ("echo job >d/x", "mv d e; ln -s e d", "d/x"),
        ("mkdir new; echo job >new/x", "ln -s d new", "new"),
        ("rm -r d; echo job >d", "echo user >d/mine", "d"),
    ];
    for (job, user, conflict) in cases {
        let fixture = Fixture::with("mkdir d; echo base | tee f >d/x");
        fixture.job(&format!("echo job >other; {job}"));
        fixture.user(user);
        let before = snapshot(&fixture.project);
        assert_eq!(fixture.apply(&[]), conflict, "{job} / {user}");
        assert_eq!(snapshot(&fixture.project), before);
    }
}

#[test]
fn the_users_other_work_is_no_conflict_and_stays() {
    let fixture = Fixture::with("mkdir d; echo base | tee f same private >d/x");
    fixture.job("rm -r d; echo job | tee same >private");
    fixture.user("echo user | tee f >d/mine; echo job >same; chmod 600 private");
    assert_eq!(fixture.apply(&[]), "");
    let seen = fixture.user("cat f d/* same private; stat -c %a private");
    assert_eq!(seen, r"user\nuser\njob\njob\n600\n");
}

#[test]
fn every_way_to_a_protected_path_is_protected() {
    let fixture = Fixture::with(
        "git init -q; git config core.hooksPath tools/hooks; mkdir conf sub
         echo 1 | tee script >conf/a; ln -s script .envrc; ln -s conf .claude; ln -s vars .env",
    );
    fixture.job(
        "echo 2 | tee script conf/a conf/settings.json sub/.MCP.json; ln -s sub tools
         ln -s ../conf sub/.claude; echo AIDER_TEST_CMD=x >vars
         mkdir -p bare/refs node_modules/x/.vscode plain; echo A=1 >plain/.env
         touch bare/HEAD bare/config plain/config node_modules/x/.vscode/a",
    );
    assert_eq!(
        fixture.changes(),
        "!bare/HEAD !bare/config bare/refs conf/a !conf/settings.json node_modules/x/.vscode/a \
         plain/.env plain/config !script !sub/.MCP.json !sub/.claude !tools !vars"
    );
}

#[test]
fn a_protected_or_ignored_change_is_applied_only_when_it_is_named() {
    let fixture = Fixture::with("git init -q; echo out >.gitignore");
    fixture.job("mkdir -p sub/.vscode sub/out; touch sub/a sub/.vscode/b sub/out/c sub/out/.envrc");
    for (named, left) in [
        (&["sub"][..], "!sub/.vscode/b !sub/out/.envrc ?sub/out/c"),
        (&[], "!sub/.vscode/b !sub/out/.envrc ?sub/out/c"),
        (&["sub/out"], "!sub/.vscode/b !sub/out/.envrc"),
        (&["sub/.vscode"], "!sub/out/.envrc"),
    ] {
        assert_eq!(fixture.apply(named), "");
        assert_eq!(fixture.changes(), left);
    }
    assert_eq!(
        fixture.user("ls -A sub/out sub/.vscode"),
        r"sub/.vscode:\nb\n\nsub/out:\nc\n"
    );
}

#[test]
fn only_the_users_rules_ignore_and_never_a_tracked_file() {
    let fixture = Fixture::with(
        "git init -q; mkdir sub; printf '*.log\\nbig/\\n' >.gitignore; echo '!keep.log' >sub/.gitignore
         echo local >.git/info/exclude; echo 1 >old.log; git add -f old.log",
    );
    fixture.job(
        "echo planted >>.gitignore; echo 2 | tee planted old.log new.log local sub/keep.log
         mkdir big; cd big; touch $(seq 30)",
    );
    assert_eq!(
        fixture.changes(),
        ".gitignore ?big ?local ?new.log old.log planted sub/keep.log"
    );
    assert_eq!(fixture.apply(&["big"]), "");
    assert_eq!(fixture.user("ls big | wc -l"), r"30\n");
}

#[test]
fn below_a_shared_directory_only_what_the_job_has_is_a_change() {
    let fixture = Fixture::with("git init -q");
    fixture.user("mkdir -p shared/in; echo user | tee shared/a shared/in/b shared/same");
    let mut recorder = fixture.held.recorder();
    recorder.record(&fixture.project.join("shared"), Record::Shared);
    recorder.finish().unwrap();
    fixture.job("mkdir shared");
    assert_eq!(fixture.changes(), "");
    fixture.job("echo job >shared/a; echo user >shared/same");
    assert_eq!(fixture.changes(), "?shared/a");
    fixture.job("rm -r shared");
    assert_eq!(fixture.changes(), "?shared/a ?shared/in/b ?shared/same");
}

#[test]
fn a_record_that_was_cut_short_harms_no_other() {
    let fixture = Fixture::with("echo 1 >a");
    let log = fixture.held.directory().join(base::LOG);
    let mut log = fs::File::options().append(true).open(log).unwrap();
    log.write_all(br#"{"had":["/x",{"fi"#).unwrap();
    fixture.user("head -c 300000 /dev/urandom >large");
    let mut recorder = fixture.held.recorder();
    let large = fixture.project.join("large");
    recorder.hold(&large, &|_| false).unwrap();
    recorder.finish().unwrap();
    assert_eq!(fixture.changes(), "");
    let base = fixture.held.base().unwrap();
    for name in ["a", "large"] {
        let path = fixture.project.join(name);
        assert_eq!(base.bytes(&path, u64::MAX), fs::read(path).ok());
    }
}

#[test]
fn a_tree_deeper_than_any_path_is_compared_applied_and_removed() {
    let fixture = Fixture::with(":");
    let deep = fixture
        .project
        .join(["n".repeat(200).as_str(); 30].join("/"));
    fixture.held.files().make_directories(&deep, 0o755).unwrap();
    assert_eq!(fixture.apply(&[]), "");
    assert!(Tree::real().unwrap().entry(&deep).unwrap().is_directory());
    fixture.held.remove().unwrap();
    assert_eq!(
        fs::read_dir(Held::directory_in(fixture.top.path()))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn tidying_removes_only_what_has_no_change_or_whose_time_is_up() {
    let top = tempfile::tempdir().unwrap();
    let env = [("XDG_STATE_HOME".into(), top.path().into())];
    let context = Context {
        uid: rustix::process::geteuid().as_raw(),
        ..Context::without_files(env.into())
    };
    let state_dir = context.state_dir().unwrap();
    let store = |script: &str| {
        let about = About::new(Path::new("/project"), Mode::Workspace);
        let held = Held::create(&state_dir, &new_run_id(), about).unwrap();
        let mut recorder = held.recorder();
        recorder.hold_as(Path::new("/a"), b"base", 0o644).unwrap();
        recorder.finish().unwrap();
        sh(held.directory(), script);
        held
    };
    let live = store(":");
    let cases = [
        (":", false),
        ("touch unfilled files/a; echo >files/a", false),
        ("touch journal", true),
        ("echo >files/a; touch -d 2001-01-01 closed", true),
        (
            "echo >files/a; touch closed; touch -d '6 days ago' only-ignored",
            true,
        ),
        (
            "echo >files/a; touch closed; touch -d '8 days ago' only-ignored",
            false,
        ),
    ];
    let ids = cases.map(|(script, _)| store(script).id);
    // Another test's child has copies of the locks until it execs.
    let is_live = |id| Held::open(&state_dir, id).unwrap().unwrap().is_live();
    while ids.iter().any(is_live) {
        std::thread::yield_now();
    }
    tidy(&context);
    let kept = Held::ids(&state_dir);
    assert!(kept.contains(&live.id));
    assert_eq!(
        ids.map(|id| kept.contains(&id)),
        cases.map(|(_, is_kept)| is_kept)
    );
}
