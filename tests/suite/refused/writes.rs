//! Refused writes under `--trace-files`.

use fence_lab::*;
use serde_json::{Value, json};

use super::{paths, rows, suggestion};

const TRACED: &str = "--files workspace --trace-files";

#[test]
fn each_kind_of_refused_write_is_recorded_and_is_no_denial() {
    let lab = Lab::new();
    for name in ["old", "gone", "moved", "mode"] {
        lab.write(format!("/home/alice/out/{name}"), "");
    }
    let script = "cd ~/out; echo >new; echo >>old; mkdir dir; rm -f gone; mv moved ~/project/x; chmod 600 mode
                  ln -s x link; mkfifo fifo; ln -s ~/out/target /tmp/link; echo >/tmp/link; true";
    let untraced = lab.sh(script).fenced("--files workspace").run();
    assert_eq!(rows(&untraced), [] as [Value; 0]);

    let run = lab
        .sh(script)
        .fenced(format!("{TRACED} --fail-on-deny"))
        .run();
    let run = run.is_clean().says("9 paths refused");
    let expected = "new old dir gone moved mode link fifo target".split(' ');
    let expected = Vec::from_iter(expected.map(|name| format!("/home/alice/out/{name}")));
    assert_eq!(paths(&run, "write"), expected);
    assert_eq!(
        rows(&run)[2],
        json!({ "kind": "write", "path": expected[2], "command": ["mkdir", "dir"], "count": 1 })
    );
}

#[test]
fn writes_that_work_or_would_fail_anyway_are_not_recorded() {
    let lab = Lab::new();
    let script = "echo >/usr/x; echo >/etc/passwd; echo >~/missing/x; mkdir -p ~ /tmp/a/b; cat /etc/passwd
                  set -e; echo >/dev/null; echo >/dev/stdout; git init -q /tmp/r; touch a; mv a b; rm b";
    let run = lab
        .sh(script)
        .under("\"$@\" | cat; true")
        .fenced(TRACED)
        .run()
        .succeeds();
    assert_eq!(run.receipt().run.exit_code, Some(0));
    assert_eq!(rows(&run), [] as [Value; 0]);
}

#[test]
fn a_nested_sandboxs_own_mounts_are_not_taken_for_the_jails() {
    let lab = Lab::new();
    lab.write("/home/alice/out/old", "");
    let script = "bwrap --dev-bind / / --tmpfs ~/out --ro-bind /tmp /tmp sh -c 'touch ~/out/a /tmp/b /var/tmp/c; ls ~/out'";
    let run = lab.sh(script).fenced(format!("{TRACED} --nested")).run();
    assert_eq!(paths(&run.prints("a\n"), "write"), ["/var/tmp/c"]);
}

#[test]
fn the_suggestion_makes_the_run_work() {
    let lab = Lab::new();
    lab.write("/home/alice/out/old", "");
    lab.write("/home/alice/notes", "");
    let server = lab.unix("/tmp/service.sock");
    let job = lab.sh("s=0; touch ~/out/new || s=1; echo >>~/notes || s=1; probe unix /tmp/service.sock || s=1; exit $s");
    let run = job.fenced(TRACED).run().fails();
    lab.write("/home/alice/policy.yaml", suggestion(&lab, &run));
    let flags = format!("{TRACED} --policy /home/alice/policy.yaml");
    assert_eq!(rows(&job.fenced(flags).run().succeeds()), [] as [Value; 0]);
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn what_is_closed_on_purpose_is_explained_and_never_suggested() {
    let lab = Lab::new();
    for file in [
        ".mcp.json",
        "../.aws/key",
        "../kept/a",
        "../dotfiles/rc",
        "../.claude/a",
        "../out/a",
        "../.ssh/config",
        "../.local/bin/a",
        "../.local/share/a",
        "../bin/a",
        "a.pem",
    ] {
        lab.write(ALICE.project().join(file), "");
    }
    lab.write(
        "/home/alice/policy.yaml",
        "files: {hide: [~/.aws], read_only: [~/kept, ~/later, '*.pem']}",
    );
    lab.sh("git init -q; ln -s dotfiles/rc ~/.zshrc")
        .run()
        .succeeds();
    let script = r#"rmdir .git/hooks; rm -f .mcp.json; mv .git old; touch a.pem; cd
        touch .ssh/authorized_keys .local/bin/ls .local/share/new bin/ls
        touch .aws/key .aws/new kept/a .zshrc .claude/settings.json .claude/new policy.yaml loose
        mkdir later .vscode .config/fence/x .local/state/fence/x 'out/$HOME' 'out/*' 'out/a
allow: [other.test]'"#;
    // In `workspace` mode, the job would have its own version of the home.
    let flags = "--files read-only --write . --trace-files --policy /home/alice/policy.yaml";
    let run = lab.sh(script).fenced(flags).run();
    assert_eq!(
        paths(&run, "write").len(),
        23,
        "{:#?}",
        paths(&run, "write")
    );

    let suggest = lab.fence(format!("suggest {}", run.receipt_path().display()));
    let text = suggest.under("PATH=~/bin:$PATH; \"$@\"").run().stdout;
    let rules = Vec::from_iter(
        text.lines()
            .filter(|line| !line.starts_with('#') && !line.is_empty()),
    );
    assert_eq!(rules, ["version: 1", "allow: []"], "{text}");
    for comment in [
        "hooks: protected",
        ".aws/key: hidden",
        "later: read-only by policy",
        "a.pem: read-only by policy",
        "authorized_keys: protected",
        "dotfiles/rc: protected",
        "loose: a rule would make all of /home/alice writable",
    ] {
        assert!(text.contains(comment), "{comment} in {text}");
    }
}

#[test]
fn rows_are_counted_and_capped_and_the_events_give_the_same() {
    let lab = Lab::new();
    let script = "for i in $(seq 300); do echo >/var/tmp/same; done 2>&-; for i in $(seq 1100); do echo >/var/tmp/$i; done 2>&-";
    let flags = format!("{TRACED} --events /tmp/events");
    let run = lab.sh(script).by(Who::Sudo).fenced(flags).run();
    let rows = rows(&run);
    let receipt = run.receipt().json;
    assert_eq!((rows.len(), &rows[0]["count"]), (1000, &json!(300)));
    assert_eq!(receipt["refused_paths_omitted"], 101);
    let replayed = lab.fence("report --format json /tmp/events").run().stdout;
    assert_eq!(serde_json::from_str::<Value>(&replayed).unwrap(), receipt);
}

#[test]
fn every_format_shows_a_root_jobs_refusal_as_text() {
    let lab = Lab::new();
    let touch = lab.command(["touch", "/etc/<b>|\x1b[2J"]).by(Who::Root);
    let run = touch.fenced("--trace-files").run().fails();
    for (format, path) in [
        ("text", r"/etc/<b>|\x1b[2J  write, protected"),
        ("markdown", r"| `/etc/<b>\|\x1b[2J` |"),
        ("html", r"/etc/&lt;b&gt;|\x1b[2J"),
    ] {
        let report = lab.fence(format!(
            "report --format {format} {}",
            run.receipt_path().display()
        ));
        report
            .by(Who::Root)
            .run()
            .prints("Refused paths")
            .prints(path);
    }
}
