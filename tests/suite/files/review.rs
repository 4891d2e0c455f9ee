//! `fence diff`, `apply` and `discard`, on the files of a copy and of a workspace.

use fence_lab::*;
use serde_json::{Value, json};

use super::{BOTH, WORKSPACE, prepare, strict};

const COPY: &str = "--files copy";
const REPOSITORY: &str =
    "git init -q -b main; mkdir src; seq 20 >src/a; echo b >src/b; echo out >.gitignore
    git add -A; git commit -qm first";
/// Every name outside `.git`, with its type, mode, target and content.
const SNAPSHOT: &str = "{ find . -name .git -prune -o -printf '%p %y %m %l\\n'
    find . -name .git -prune -o -type f -exec cksum {} +; } | LC_ALL=C sort | cat -v";
/// Changes of every kind that git has a patch for.
const EVERY_CHANGE: &str = r#"sed -i 's/^3$/three/; /^18$/d' src/a; chmod +x src/a; mv src/b 'moved b'
    printf '\0\1\377' >>binary; head -c 400000 /dev/urandom >large; printf 'no end' >open; : >empty
    printf 'a\r\nb\r\n' >dos; printf '\033]0;title\007\n' >escape; rm gone; ln -s /etc/passwd link
    echo x >"$(printf 'odd\n\033\377"name')"; echo x >-n; rm was-file; mkdir was-file; echo x >was-file/in
    rm -r was-dir; echo x >was-dir; rm was-link; echo x >was-link; ln -sfn elsewhere pointer"#;
const BEFORE_EVERY_CHANGE: &str = r"printf '\0' >binary; echo gone >gone; echo file >was-file; mkdir was-dir
    echo in >was-dir/in; ln -s src was-link; ln -s src pointer";

fn lab_with(script: &str) -> Lab {
    let lab = Lab::new();
    prepare(&lab, Who::User, &format!("{REPOSITORY}\n{script}"));
    lab
}

#[track_caller]
fn in_a_copy(lab: &Lab, script: &str) -> Output {
    strict(lab, script).fenced(COPY).run().succeeds()
}

fn stores(lab: &Lab) -> String {
    lab.sh("ls ~/.local/state/fence/held").run().stdout
}

#[test]
fn an_apply_makes_the_project_look_as_the_job_left_it() {
    for who in BOTH {
        let lab = Lab::new();
        prepare(&lab, who, &format!("{REPOSITORY}\n{BEFORE_EVERY_CHANGE}"));
        let snapshot = lab.sh(SNAPSHOT).by(who);
        let before = snapshot.run().stdout;
        let job = format!("{EVERY_CHANGE}\nmkdir -m 700 hollow; chmod 600 dos\n{SNAPSHOT}");
        let job = strict(&lab, &job).by(who).fenced(COPY).run();
        let left = job.succeeds().says("review with `fence diff ").stdout;
        snapshot.run().prints_only(&before);

        lab.fence("apply").by(who).run().succeeds();
        snapshot.run().prints_only(&left);
        lab.fence("diff").by(who).run().succeeds().prints_only("");
        lab.fence("apply")
            .by(who)
            .run()
            .succeeds()
            .says("holds no change");
    }
}

#[test]
fn a_piped_diff_is_a_patch_for_git_with_only_what_an_apply_takes() {
    let lab = lab_with(BEFORE_EVERY_CHANGE);
    let held_apart =
        "echo planted >.envrc; mkdir out; echo built >out/x; echo hook >.git/hooks/pre-push";
    let left = in_a_copy(&lab, &format!("{EVERY_CHANGE}\n{SNAPSHOT}\n{held_apart}")).stdout;

    let patch = lab.fence("diff").run().succeeds();
    let patch = patch
        .prints("-3\n+three\n")
        .prints("rename to moved b\n")
        .prints("# Protected: .envrc (direnv")
        .prints("\n+planted\n")
        .prints("# Protected: .git/hooks")
        .prints("added    out/x\n")
        .prints("+\\x1b]0;title\\x07\n");
    assert!(!patch.stdout.contains(['\x1b', '\x07', '\0']));
    prepare(&lab, Who::User, "fence diff | git apply");
    lab.sh(SNAPSHOT).run().prints_only(&left);
    // The user now has the job's versions, which is no conflict.
    lab.fence("apply").run().succeeds();
}

#[test]
fn paths_narrow_a_diff_from_the_current_directory() {
    let lab = lab_with("");
    in_a_copy(
        &lab,
        "echo more >>src/a; rm src/b; echo x >top; mkdir out; echo built >out/x",
    );
    lab.sh("cd src; fence diff --stat -- a ../top")
        .run()
        .succeeds()
        .prints_only(" src/a | 1 +\n top   | 1 +\n 2 files changed, 2 insertions(+)\n");
    lab.fence("diff -- out").run().succeeds().prints("+built\n");
    lab.fence("apply -- scr")
        .run()
        .exits(125)
        .says("holds nothing at");
}

#[test]
fn a_terminal_gets_the_pager_and_no_control_character_of_the_jobs() {
    let lab = lab_with("");
    in_a_copy(
        &lab,
        r#"printf '\033]0;x\007\r\302\233\377\n' | tee .envrc >"$(printf 'a\033[2Jb')"
           ln -s "$(printf '\033c')" link; mkdir out; : >"$(printf 'out/\033c')""#,
    );
    let plain = |arguments| {
        let fence = lab.fence(arguments).env("NO_COLOR", 1);
        let screen = fence.env("PAGER", "sed s/^/paged:/").spawn_on_terminal();
        let screen = screen.wait().succeeds().stdout.replace("\r\n", "\n");
        assert!(
            screen
                .chars()
                .all(|it| !it.is_control() || "\n\t".contains(it)),
            "{screen:?}"
        );
        screen
    };
    assert!(plain("diff").contains("paged:+\\x1b]0;x\\x07\\r\\u{9b}\\xff\n"));
    assert!(plain("diff --stat").contains("paged: \"a\\033[2Jb\""));
    let coloured = lab.fence("diff").env("TERM", "xterm").env("PAGER", "cat");
    coloured
        .spawn_on_terminal()
        .wait()
        .prints("\x1b[32m+\\x1b]0;x");
    assert!(plain("apply").contains("-- .envrc"));
}

#[test]
fn a_conflict_is_named_and_changes_nothing() {
    let lab = lab_with("");
    in_a_copy(&lab, "echo job | tee new src/a");
    prepare(&lab, Who::User, "echo user >src/a");
    let before = lab.sh(SNAPSHOT).run().stdout;
    let conflict = lab.fence("apply").run().exits(1);
    conflict.says("conflict: src/a: you have changed it too");
    lab.sh(SNAPSHOT).run().prints_only(&before);

    lab.fence("apply -- new")
        .run()
        .succeeds()
        .prints("Still held, 1 changed file");
    prepare(&lab, Who::User, "echo edited >new; git checkout -q src/a");
    lab.fence("apply").run().succeeds();
    lab.sh("cat new src/a").run().prints_only("edited\njob\n");
    assert_eq!(stores(&lab), "");
}

#[test]
fn what_is_not_named_stays_held_and_each_offered_command_applies_it() {
    let lab = lab_with("mkdir hooks; git config core.hooksPath hooks");
    let run = in_a_copy(
        &lab,
        "mkdir out 'a b'; echo job | tee src/a 'a b/.envrc' hooks/pre-push out/x; echo AIDER_LOAD=x >.env",
    );
    let held = |path: &str, change, protected, ignored| {
        let path = format!("/home/alice/project/{path}");
        json!({"path": path, "change": change, "protected": protected, "ignored": ignored})
    };
    let expected = json!([
        held(".env", "added", true, false),
        held("a b/.envrc", "added", true, false),
        held("hooks/pre-push", "added", true, false),
        held("src/a", "modified", false, false),
        held("out/x", "added", false, true),
    ]);
    assert_eq!(run.receipt().json["held"], expected);
    for format in ["text", "markdown", "html"] {
        let report = lab.fence(format!("report --format {format}")).run();
        report.prints("Held for review").prints("hooks/pre-push");
    }

    let offered = lab.fence("apply -- .").run().succeeds().stdout;
    let untracked = lab.sh("git status --short --ignored -uall");
    untracked.run().prints_only(" M src/a\n");
    let commands = Vec::from_iter(
        offered
            .lines()
            .filter(|it| it.starts_with("  fence apply ")),
    );
    assert_eq!(commands.len(), 4, "{offered}");
    prepare(&lab, Who::User, &commands.join("\n"));
    let all = lab.sh("cat 'a b/.envrc' hooks/pre-push out/x .env");
    all.run().prints_only("job\njob\njob\nAIDER_LOAD=x\n");
    assert_eq!(stores(&lab), "");
}

#[test]
fn ignored_files_wait_until_an_apply_and_then_for_a_week() {
    let lab = lab_with("");
    let id = in_a_copy(&lab, "mkdir out; cd out; touch $(seq 500)")
        .receipt()
        .json["run"]["id"]
        .clone();
    let id = id.as_str().unwrap();
    let age_all = "touch -d '8 days ago' ~/.local/state/fence/held/*/*";
    prepare(
        &lab,
        Who::User,
        &format!("{age_all}; fence runs --keep all=0"),
    );
    lab.sh("true").fenced("").run().succeeds();
    let runs = lab.fence("runs --format json").run().stdout;
    let runs: Vec<Value> = serde_json::from_str(&runs).unwrap();
    let run = runs.iter().find(|run| run["run_id"] == id).unwrap();
    assert!(run["held_bytes"].as_u64().unwrap() > 0);
    lab.fence("runs").run().prints("Waiting for review: 1 run");

    lab.fence(format!("apply {id}"))
        .run()
        .succeeds()
        .prints("kept for 7 days");
    lab.fence(format!("diff {id}"))
        .run()
        .prints("added    out/\n");
    prepare(&lab, Who::User, age_all);
    in_a_copy(&lab, "true");
    assert_eq!(stores(&lab), "");
}

#[test]
fn the_receipt_is_capped_and_keeps_the_protected_paths() {
    let lab = lab_with("");
    let run = in_a_copy(&lab, "touch $(seq 300); mkdir z; touch z/.envrc").says("held 301 changes");
    let receipt = run.receipt().json;
    assert_eq!(receipt["held"].as_array().unwrap().len(), 200);
    assert_eq!(receipt["held"][0]["protected"], true);
    assert_eq!(receipt["entries_omitted"], 101);
}

#[test]
fn a_run_that_goes_on_can_be_read_but_not_applied() {
    let lab = lab_with("");
    lab.start_fence(Who::User, "--name work --files copy");
    lab.sh("echo job >src/a").entering("work").run().succeeds();
    lab.fence("diff work").run().succeeds().prints("+job\n");
    for command in ["apply", "discard"] {
        lab.fence(command)
            .run()
            .exits(125)
            .says("is still going on");
    }
    lab.fence("stop work")
        .run()
        .succeeds()
        .says("held 1 change");
    lab.fence("apply work").run().succeeds();
    assert_eq!(lab.read("src/a"), "job\n");
}

#[test]
fn with_no_run_named_only_the_last_of_this_project_is_meant() {
    let lab = lab_with("mkdir ../other");
    lab.fence("diff")
        .run()
        .exits(125)
        .says("no run is recorded for the project");
    let [first, second] = ["first", "second"].map(|word| {
        let receipt = in_a_copy(&lab, &format!("echo {word} >src/a")).receipt();
        receipt.json["run"]["id"].as_str().unwrap().to_owned()
    });
    let elsewhere = lab
        .sh("echo elsewhere >x")
        .in_directory("/home/alice/other");
    elsewhere.fenced(COPY).run().succeeds();

    lab.sh("cd src; fence diff")
        .run()
        .says(&second)
        .prints("+second\n");
    lab.fence("discard").run().succeeds().prints(&second);
    for command in ["diff", "apply", "discard"] {
        lab.fence(command).run().exits(125).says("was discarded");
    }
    lab.sh("true").fenced(COPY).run().succeeds();
    lab.fence("diff")
        .run()
        .succeeds()
        .prints_only("")
        .says(&first);
    lab.fence(format!("apply {first}")).run().succeeds();
    assert_eq!(lab.read("src/a"), "first\n");
}

#[test]
fn closed_and_special_files_stop_no_review() {
    let lab = lab_with("");
    let job = "mkfifo pipe; mkdir closed; echo job | tee closed/in; chmod 0 closed/in closed";
    in_a_copy(&lab, job);
    let diff = lab.fence("diff").run().succeeds();
    diff.prints("+job\n").prints("never applied: pipe");
    lab.fence("apply").run().succeeds();
    lab.sh("cat closed/in; ls")
        .run()
        .prints_only("job\nclosed\nsrc\n");
    assert_eq!(stores(&lab), "");
}

#[test]
fn an_apply_that_is_killed_is_finished_by_the_next() {
    let lab = lab_with("mkdir many; cd many; touch $(seq 3000)");
    let job = format!("cd many; for n in *; do echo $n >$n; done; cd ..\n{SNAPSHOT}");
    let left = in_a_copy(&lab, &job).stdout;
    let killed = "fence apply & until [ -s many/1 ]; do :; done; kill -9 $! || :; wait";
    prepare(&lab, Who::User, killed);
    lab.fence("apply").run().succeeds();
    lab.sh(SNAPSHOT).run().prints_only(&left);
}

#[test]
fn a_workspaces_protected_changes_go_to_the_same_commands() {
    let lab = lab_with("echo user >.mcp.json");
    let job = strict(&lab, "echo job | tee src/a .mcp.json .envrc >/dev/null");
    let run = job.fenced(format!("{WORKSPACE} --quiet")).run().succeeds();
    run.says("held 2 changes to protected paths: .envrc (added), .mcp.json (modified)");
    lab.fence("diff").run().succeeds().prints("-user\n+job\n");
    lab.fence("apply")
        .run()
        .succeeds()
        .prints("Nothing was applied");
    lab.sh("cat src/a .mcp.json .envrc")
        .run()
        .prints_only("job\nuser\n");
    lab.fence("apply -- .mcp.json").run().succeeds();
    lab.fence("discard").run().succeeds();
    lab.sh("cat .mcp.json .envrc").run().prints_only("job\n");
    assert_eq!(stores(&lab), "");
}

#[test]
fn the_manuals_review_works() {
    let lab = lab_with("");
    lab.write("my-agent", "echo job | tee src/a .envrc >/dev/null");
    prepare(
        &lab,
        Who::User,
        "chmod +x my-agent; git add -A; git commit -qm agent",
    );
    prepare(
        &lab,
        Who::User,
        &manual::block("docs/review.md", "Reviewing a job's changes"),
    );
    lab.sh("cat src/a .envrc").run().prints_only("job\n");
    prepare(
        &lab,
        Who::User,
        &manual::block("docs/review.md", "Protected and ignored paths"),
    );
    assert_eq!(lab.read(".envrc"), "job\n");
}

#[test]
fn a_branch_leaves_out_what_the_job_has_come_to_ignore() {
    let lab = lab_with("echo key >local; git add local; git commit -qm local");
    let script = "mkdir packages; touch packages/a new; printf 'packages\\nlocal\\n' >>.gitignore
                  git rm -q --cached local; echo other >local";
    in_a_copy(&lab, script);
    let applied = lab.fence("apply --branch work").run().succeeds();
    assert!(applied.stdout.contains("-- packages"), "{applied}");
    lab.sh("git ls-tree -r --name-only work -- new local packages")
        .run()
        .prints_only("new\n");
    lab.fence("apply -- packages").run().succeeds();
    lab.sh("ls packages").run().prints_only("a\n");
}

#[test]
fn a_file_that_no_branch_can_have_stays_held() {
    let setup =
        "mkdir module; git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),module
                 git commit -qm module";
    let lab = lab_with(setup);
    in_a_copy(&lab, "echo job >module/notes");
    let applied = lab.fence("apply --branch work").run().succeeds();
    assert!(applied.stdout.contains("Still held"), "{applied}");
    lab.fence("apply").run().succeeds();
    lab.sh("cat module/notes").run().prints_only("job\n");
}

#[test]
fn what_the_jobs_sparse_checkout_leaves_out_is_not_deleted() {
    for index in ["--sparse-index", "--no-sparse-index"] {
        let lab =
            lab_with("mkdir -p docs/deep; touch docs/deep/a; git add docs; git commit -qm docs");
        let script =
            format!("git sparse-checkout set {index} src; test ! -e docs; echo job >src/a");
        in_a_copy(&lab, &script);
        lab.fence("apply").run().succeeds();
        lab.sh("git status -s; ls docs/deep")
            .run()
            .prints_only(" M src/a\na\n");
    }
}

#[test]
fn an_apply_says_when_head_cannot_follow_the_job() {
    let lab = lab_with("true");
    in_a_copy(
        &lab,
        "git switch -qc topic; echo job >src/a; git commit -qam job",
    );
    prepare(&lab, Who::User, "git commit -q --allow-empty -m mine");
    let applied = lab.fence("apply").run().succeeds();
    assert!(applied.stdout.contains("HEAD stays"), "{applied}");
}

#[test]
fn an_apply_names_what_the_job_changed_outside_its_sparse_checkout() {
    let setup = "git switch -qc other; mkdir docs; touch docs/new; git add docs; git commit -qm docs; git switch -q main";
    let lab = lab_with(setup);
    in_a_copy(&lab, "git sparse-checkout set src; git merge -q other");
    let applied = lab.fence("apply").run().succeeds();
    assert!(
        applied
            .stdout
            .contains("docs/new outside its sparse checkout"),
        "{applied}"
    );
}
