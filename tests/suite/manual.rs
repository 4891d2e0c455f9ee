//! The manual's commands, run as they are written.

use std::collections::BTreeSet;
use std::fs;

use fence_lab::servers::{CA_FILE, Log, Request};
use fence_lab::*;

use crate::proxy::Company;

const README: &str = include_str!("../../README.md");
const AGENTS: &str = include_str!("../../docs/agents.md");
const CREDENTIALS: &str = include_str!("../../docs/credentials.md");
const FILES: &str = include_str!("../../docs/files.md");
const POLICY: &str = include_str!("../../docs/policy.md");
const PROXY: &str = include_str!("../../docs/proxy.md");
const RECEIPTS: &str = include_str!("../../docs/receipts.md");
const RUNNING: &str = include_str!("../../docs/running.md");
const SHARING: &str = include_str!("../../docs/sharing.md");

/// The ids that the pages use for a run.
const SAMPLE_ID: &str = "20261225-105941-23618v6o";
const SAMPLE_ID_START: &str = "20261225-1035";

/// Each page, and the heading above each of its blocks of commands. This file runs them, except
/// where a comment names another place.
#[rustfmt::skip]
const TESTED: &[(&str, &[&str])] = &[
    // `agents::work`, here, `system/host.rs`, `install` and `.ci/run`, here, here, `system/recipes.rs`.
    ("README.md", &["An agent", "A CI job", "A host", "Install and test", "Install and test", "A denial", "Keep a list"]),
    ("docs/agents.md", &["Coding agents"]),
    ("docs/credentials.md", &["Credentials"]),
    ("docs/files.md", &["Files", "Paths that do not exist yet", "git"]),
    // `history`.
    ("docs/history.md", &["Past runs", "What is kept", "One report for many", "What is new", "One list for many"]),
    // `install`.
    ("docs/install.md", &["Debian and Ubuntu", "RPM", "Tarballs", "With cargo", "With cargo"]),
    // The benchmark, which no test may time.
    ("docs/performance.md", &["Running the benchmark"]),
    ("docs/policy.md", &["Policy", "What the reader accepts", "Trust", "Learning a list"]),
    ("docs/proxy.md", &["The proxy"]),
    ("docs/receipts.md", &["Reading one", "Events"]),
    // `agents::work` and `routes::repos`.
    ("docs/routes.md", &["Keys and repositories", "Repositories"]),
    ("docs/running.md", &["Changing a running fence", "Allowing one more host", "Asking about unlisted names", "Finding refused files and sockets"]),
    ("docs/sharing.md", &["One fence for many commands"]),
];
/// `system/recipes.rs` keeps the list for these.
const IN_THE_SYSTEM_LAB: [&str; 2] = ["docs/recipes.md", "docs/services.md"];

#[test]
fn every_block_of_commands_has_a_test() {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
    let docs = fs::read_dir(format!("{root}/docs")).unwrap();
    let docs = docs.map(|entry| format!("docs/{}", entry.unwrap().file_name().display()));
    let pages = BTreeSet::from_iter(docs.chain(["README.md".into(), "SECURITY.md".into()]));
    let is_ours = |page: &&String| page.ends_with(".md") && !IN_THE_SYSTEM_LAB.contains(&&***page);
    for page in pages.iter().filter(is_ours) {
        let mut blocks = markdown::blocks(&fs::read_to_string(format!("{root}/{page}")).unwrap());
        blocks.retain(|block| matches!(&*block.language, "sh" | "console"));
        let headings = Vec::from_iter(blocks.iter().map(|block| &*block.heading));
        let tested = TESTED.iter().find(|it| it.0 == page).map(|it| it.1);
        assert_eq!(headings, tested.unwrap_or_default(), "in {page}");
    }
}

/// A lab that serves example.com, whose project is `/src/app`, and in which `my-agent` and `make`
/// run the project's file `work`.
fn lab() -> (Lab, Log<Request>) {
    let lab = Lab::new();
    lab.dns().add("example.com", [ALLOWED]);
    let site = lab.https((ALLOWED, 443), &["example.com"]);
    lab.write("/usr/local/bin/my-agent", "#!/bin/sh\nexec sh -e work\n");
    let prepare = "chmod +x /usr/local/bin/my-agent; install -d -o alice -g alice /src/app";
    lab.sh(prepare).by(Who::Root).run().succeeds();
    std::env::set_current_dir("/src/app").unwrap();
    lab.write("Makefile", "test:\n\t@sh -e work\n");
    lab.write("work", "curl -fsS https://example.com/");
    let repository =
        "git config --global user.name test; git config --global user.email test@example.com
        git init -qb main; git commit -q --allow-empty -m first";
    typed(&lab, repository).run().succeeds();
    (lab, site)
}

fn typed<'lab>(lab: &'lab Lab, script: &str) -> Job<'lab> {
    let job = lab.command(["sh", "-ec", script]).in_directory("/src/app");
    job.env("PATH", TOOLS_PATH).env("SSL_CERT_FILE", CA_FILE)
}

fn block<'lab>(lab: &'lab Lab, page: &str, heading: &str) -> Job<'lab> {
    typed(lab, &markdown::block(page, heading))
}

/// The command after the prompt, and what it is shown to print.
fn session(page: &str, heading: &str) -> (String, String) {
    let block = markdown::block(page, heading);
    let (command, shown) = block.strip_prefix("$ ").unwrap().split_once('\n').unwrap();
    (format!("{command} 2>&1"), shown.into())
}

/// `shown`, with alice's home and the id of her first run.
fn as_here(lab: &Lab, shown: &str) -> String {
    let id = typed(lab, "fence runs --format json | jq -j .[-1].run_id").run();
    (shown.replace("/home/me", ALICE.home)).replace(SAMPLE_ID, &id.succeeds().stdout)
}

/// Runs `job` on a terminal, and says yes to its one question.
fn confirm(job: Job<'_>) -> Output {
    let mut terminal = job.spawn_on_terminal();
    terminal.expect("[y/N]");
    terminal.type_line("y");
    terminal.wait().succeeds()
}

#[test]
fn the_readme() {
    let (lab, site) = lab();
    let (command, shown) = session(README, "A denial");
    let run = typed(&lab, &command).run().fails();
    run.prints_only(&as_here(&lab, &shown));

    block(&lab, README, "A CI job").run().succeeds();
    assert_eq!(site.seen().len(), 1);
    lab.write("work", "curl -s https://other.test || true");
    block(&lab, README, "A CI job").run().exits(123);

    let first_steps = markdown::blocks(README).into_iter();
    let first_steps = first_steps
        .map(|it| it.code)
        .find(|it| it.starts_with("fence doctor"));
    typed(&lab, &first_steps.unwrap()).run().succeeds();
}

#[test]
fn credentials() {
    let (lab, _) = lab();
    let (command, shown) = session(CREDENTIALS, "Credentials");
    let run = typed(&lab, &command).run().fails();
    run.prints_only(&as_here(&lab, &shown));
}

#[test]
fn files() {
    let (lab, _) = lab();
    lab.write("work", "touch .envrc");
    let run = block(&lab, FILES, "Files").run().succeeds();
    let shown = as_here(&lab, &markdown::block(FILES, "Paths that do not exist yet"));
    run.says(&shown);
    let (_, restore) = shown.split_once("put it back: ").unwrap();
    typed(&lab, &format!("{restore} rm .envrc"))
        .run()
        .succeeds();

    let branches = "mkdir .vscode; echo 1 >.vscode/tasks.json; git add .vscode; git commit -qm one; git branch other
        echo 2 >.vscode/tasks.json; git commit -qam two";
    typed(&lab, branches).run().succeeds();
    let (command, shown) = session(FILES, "git");
    let switch = typed(&lab, &command).fenced("--files workspace");
    switch.run().fails().prints_only(&shown);
}

#[test]
fn policies() {
    let (lab, _) = lab();
    let (command, shown) = session(POLICY, "Policy");
    typed(&lab, &command).run().exits(1).prints_only(&shown);

    lab.write("fence.yaml", "version: 1\nalow: [example.com]\n");
    let (command, shown) = session(POLICY, "What the reader accepts");
    typed(&lab, &command).run().exits(125).prints_only(&shown);

    lab.write("fence.yaml", "allow: [old.example.com:443]\n");
    typed(&lab, "fence trust --yes").run().succeeds();
    lab.write("fence.yaml", "allow: [cdn.example.com:443]\n");
    let (command, shown) = session(POLICY, "Trust");
    let screen = confirm(typed(&lab, &command)).stdout.replace('\r', "");
    assert!(screen.starts_with(shown.trim_end()), "{screen}");

    fs::remove_file("fence.yaml").unwrap();
    confirm(block(&lab, POLICY, "Learning a list"));
    typed(&lab, "fence check example.com:443").run().succeeds();
}

#[test]
fn proxies() {
    let (lab, site) = lab();
    let company = Company::start(&lab, spare(30));
    lab.dns().add("proxy.example.com", [spare(30)]);
    let commands = markdown::block(PROXY, "The proxy");
    let commands = commands.replace("me:secret", crate::proxy::LOGIN);
    typed(&lab, &commands).run().succeeds();
    assert_eq!(site.seen().len(), 2);
    assert_eq!(company.requests().len(), 1);
}

#[test]
fn receipts() {
    let (lab, _) = lab();
    let job = "fence run --events events.jsonl -- sh -c 'for n in 1 2 3; do probe tcp 203.0.113.9:80; done; true'";
    typed(&lab, job).run().succeeds();
    block(&lab, RECEIPTS, "Reading one").run().succeeds();
    assert!(lab.read("report.html").contains("203.0.113.9"));
    block(&lab, RECEIPTS, "Events").run().prints_only("3\n");
}

#[test]
fn changing_a_running_fence() {
    let (lab, _) = lab();
    let id = lab.start_fence(Who::User, "");
    let on_run = |heading| {
        typed(
            &lab,
            &markdown::block(RUNNING, heading).replace(SAMPLE_ID_START, &id),
        )
    };
    on_run("Changing a running fence")
        .run()
        .succeeds()
        .prints(&id);
    confirm(on_run("Allowing one more host"));
    typed(&lab, "curl -fsS https://example.com/")
        .entering(&id)
        .run()
        .succeeds();
    typed(&lab, "fence check a.example.org").run().succeeds();
}

#[test]
fn asking() {
    let (lab, site) = lab();
    lab.write(
        "/tmp/ask-desktop.py",
        include_str!("../../examples/ask-desktop.py"),
    );
    lab.write("/usr/local/bin/zenity", "#!/bin/sh\n");
    lab.sh("chmod +x /usr/local/bin/zenity")
        .by(Who::Root)
        .run()
        .succeeds();
    let commands = markdown::block(RUNNING, "Asking about unlisted names");
    let commands = commands.replace("/usr/share/doc/fence/examples", "/tmp");
    typed(&lab, &commands).run().succeeds();
    assert_eq!(site.seen().len(), 1);
}

#[test]
fn tracing_files() {
    let (lab, _) = lab();
    typed(&lab, "mkdir ~/data").run().succeeds();
    lab.write("work", "touch ~/data/new || true");
    let run = block(&lab, RUNNING, "Finding refused files and sockets").run();
    run.succeeds().prints("write:").prints("~/data");
}

#[test]
fn sharing() {
    let (lab, site) = lab();
    block(&lab, SHARING, "One fence for many commands")
        .run()
        .succeeds();
    assert_eq!(site.seen().len(), 1);
}

/// This needs the real agents.
mod tools {
    use super::*;

    #[test]
    fn the_agents_start_under_their_presets() {
        let (lab, _) = lab();
        let commands = markdown::block(AGENTS, "Coding agents").replace('\n', " --version\n");
        let run = typed(&lab, &commands).run().succeeds();
        run.prints("(Claude Code)").prints("codex-cli");
    }
}
