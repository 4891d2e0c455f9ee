//! The manual's commands, run as they are written. Tests elsewhere run the blocks that need more than
//! this lab, and fence-user's `manual` tests parse what stands in the prose.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use fence_lab::servers::{CA_FILE, Log, Request};
use fence_lab::*;

use crate::proxy::Company;

/// The ids that the pages use for a run.
const SAMPLE_ID: &str = "20261225-105941-23618v6o";
const SAMPLE_ID_START: &str = "20261225-1035";

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The text of each file in the checkout that one of these git pathspecs matches, by its path.
fn files_of_checkout(pathspecs: &[&str]) -> BTreeMap<String, String> {
    let mut git = Command::new("git");
    git.args(["-c", "safe.directory=*", "ls-files", "--"]);
    let listed = git.args(pathspecs).current_dir(CHECKOUT).output().unwrap();
    let listed = String::from_utf8(listed.stdout).unwrap();
    assert!(!listed.is_empty(), "git tracks nothing in {pathspecs:?}");
    let read = |path: &str| fs::read_to_string(format!("{CHECKOUT}/{path}")).unwrap();
    BTreeMap::from_iter(listed.lines().map(|path| (path.into(), read(path))))
}

/// The source of the lab's, the system lab's and the installation's tests, without white space.
fn source_of_tests() -> String {
    let tests = files_of_checkout(&["tests/*.rs"]).into_values();
    without_white_space(&String::from_iter(tests))
}

fn without_white_space(text: &str) -> String {
    text.split_whitespace().collect()
}

#[test]
fn every_block_of_commands_is_taken_by_a_test() {
    let tests = source_of_tests();
    let is_in_a_test = |text: String| tests.contains(&without_white_space(&text));
    for (page, text) in files_of_checkout(&["README.md", "SECURITY.md", "docs/*.md"]) {
        for manual::Block { heading, code } in manual::commands(&text) {
            let is_run = is_in_a_test(format!("{page:?}, {heading:?}"))
                || page == "docs/recipes.md" && is_in_a_test(format!("recipe({heading:?})"));
            // These build fence or run its tests, so a unit test of xtask only parses them.
            let is_for_xtask = code.lines().all(|line| line.starts_with("cargo xtask "));
            assert!(
                is_run || is_for_xtask,
                "no test takes {heading:?} of {page}"
            );
        }
    }
}

#[test]
fn every_example_is_taken_by_a_test_or_installed_by_a_recipe() {
    let tests = source_of_tests();
    let recipes = manual::commands(include_str!("../../docs/recipes.md"));
    for path in files_of_checkout(&["examples"]).keys() {
        let (_, name) = path.rsplit_once('/').unwrap();
        let is_source = |word: &str| word == name || word.ends_with(path);
        let installs = |line: &str| line.starts_with("install ") && line.split(' ').any(is_source);
        let is_installed = recipes.iter().any(|it| it.code.lines().any(installs));
        assert!(tests.contains(path) || is_installed, "no test uses {path}");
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
    typed(lab, &manual::block(page, heading))
}

/// The command after the prompt, and what it is shown to print.
fn session(page: &str, heading: &str) -> (String, String) {
    let (command, shown) = manual::session(page, heading);
    (format!("{command} 2>&1"), shown)
}

/// `shown`, with alice's home and the id of her first run.
fn as_here(lab: &Lab, shown: &str) -> String {
    let id = typed(lab, "fence runs --format json | jq -j .[-1].run_id").run();
    shown
        .replace("/home/me", ALICE.home)
        .replace(SAMPLE_ID, &id.succeeds().stdout)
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
    let (command, shown) = session("README.md", "A denial");
    let run = typed(&lab, &command).run().fails();
    run.prints_only(&as_here(&lab, &shown));

    block(&lab, "README.md", "A CI job").run().succeeds();
    assert_eq!(site.seen().len(), 1);
    lab.write("work", "curl -s https://other.test || true");
    block(&lab, "README.md", "A CI job").run().exits(123);

    let [install, first_steps] = manual::blocks("README.md", "Install and test");
    typed(&lab, &first_steps).run().succeeds();
    // `cargo xtask dist --check` installs fence this way, and `.ci/run` tests it.
    assert!(install.starts_with("cargo install --locked --path fence-user "));
}

/// `text` without what differs from run to run: each word that has a digit, and the user's name.
fn without_figures(text: &str) -> String {
    let words = text
        .split([' ', '\n'])
        .map(|word| word.replace(ALICE.home, "/home/me"));
    let is_figure = |word: &String| {
        word.contains(|c: char| c.is_ascii_digit()) || word == "ms," || word == "s,"
    };
    Vec::from_iter(words.filter(|word| !is_figure(word))).join(" ")
}

#[track_caller]
fn starts_as_shown(lab: &Lab, (command, shown): (String, String)) {
    let run = typed(lab, &command).run();
    let printed = without_figures(&run.stdout);
    assert!(printed.starts_with(&without_figures(&shown)), "{run}");
}

#[test]
fn the_guides_agent() {
    let (lab, site) = lab();
    let agent = "#!/bin/sh
        test $# = 0 && exit
        curl -s https://docs.other.test/api
        echo Hello >README.md; git commit -qam 'Fix a typo'; echo 'export DEBUG=1' >.envrc";
    lab.write("/usr/local/bin/claude", agent);
    lab.sh("chmod +x /usr/local/bin/claude")
        .by(Who::Root)
        .run()
        .succeeds();
    typed(
        &lab,
        "echo Helo >README.md; git add .; git commit -qm readme",
    )
    .run()
    .succeeds();

    block(&lab, "docs/guide.md", "Before you start")
        .run()
        .succeeds();
    starts_as_shown(&lab, session("docs/guide.md", "The first run"));
    block(&lab, "docs/guide.md", "Allowing a host")
        .run()
        .succeeds();
    assert_eq!(site.seen().len(), 1);
    block(&lab, "docs/guide.md", "Running the agent")
        .run()
        .succeeds();
    lab.write(
        "fence.yaml",
        "presets: [claude-code]\nallow: [example.com:443]\n",
    );
    confirm(block(&lab, "docs/guide.md", "Keeping the list in a file"));
    block(&lab, "docs/guide.md", "Leaving it overnight")
        .run()
        .succeeds();
    starts_as_shown(&lab, session("docs/guide.md", "The morning after"));
    starts_as_shown(&lab, session("docs/guide.md", "Reviewing the work"));
    typed(&lab, "git show agent/typo:README.md; cat README.md")
        .run()
        .prints_only("Hello\nHelo\n");
}

#[test]
fn the_guides_ci_job() {
    let (lab, _) = lab();
    block(&lab, "docs/guide.md", "Finding the list")
        .run()
        .succeeds();
    block(&lab, "docs/guide.md", "Failing on a denial")
        .run()
        .succeeds();
    assert!(lab.read("receipt.md").contains("example.com:443"));
    lab.write("work", "curl -s https://other.test || true");
    block(&lab, "docs/guide.md", "Failing on a denial")
        .run()
        .exits(123);
}

/// The system lab runs the recipes.
#[test]
fn the_guides_host_has_the_commands_of_the_recipes() {
    let in_guide = [
        manual::block("docs/guide.md", "Auditing"),
        manual::block("docs/guide.md", "Writing the list"),
        manual::block("docs/guide.md", "Enforcing"),
    ];
    let headings = [
        "Auditing a host",
        "Writing a host's list",
        "Enforcing a host's list",
    ];
    assert_eq!(
        in_guide,
        headings.map(|heading| manual::block("docs/recipes.md", heading))
    );
}

#[test]
fn who_tried_a_host() {
    let (lab, _) = lab();
    typed(&lab, "fence run -- probe resolve api.example.com")
        .run()
        .fails();
    let found = block(&lab, "docs/history.md", "Who tried a host").run();
    found.succeeds().prints("probe resolve api.example.com");
}

#[test]
fn credentials() {
    let (lab, _) = lab();
    let (command, shown) = session("docs/credentials.md", "Credentials");
    let run = typed(&lab, &command).run().fails();
    run.prints_only(&as_here(&lab, &shown));
}

#[test]
fn files() {
    let (lab, _) = lab();
    lab.write("work", "touch .envrc");
    let run = block(&lab, "docs/files.md", "Files").run().succeeds();
    let shown = as_here(
        &lab,
        &manual::block("docs/files.md", "Paths that do not exist yet"),
    );
    run.says(&shown);
    typed(&lab, "fence apply -- .envrc; rm .envrc")
        .run()
        .succeeds();

    let branches =
        "mkdir vendor; echo 1 >vendor/lib.c; git add vendor; git commit -qm one; git branch other
        echo 2 >vendor/lib.c; git commit -qam two";
    typed(&lab, branches).run().succeeds();
    let (command, shown) = session("docs/files.md", "git");
    let switch = typed(&lab, &command).fenced("--read-only vendor");
    switch.run().fails().prints_only(&shown);

    let (command, shown) = session("docs/files.md", "Hard links");
    typed(&lab, "ln work ~/elsewhere").run().succeeds();
    let run = typed(&lab, &command).run().succeeds();
    run.prints(&shown);
}

#[test]
fn policies() {
    let (lab, _) = lab();
    let (command, shown) = session("docs/policy.md", "Policy");
    typed(&lab, &command).run().exits(1).prints_only(&shown);

    lab.write("fence.yaml", "version: 1\nalow: [example.com]\n");
    let (command, shown) = session("docs/policy.md", "What the reader accepts");
    typed(&lab, &command).run().exits(125).prints_only(&shown);

    lab.write("fence.yaml", "allow: [old.example.com:443]\n");
    typed(&lab, "fence trust --yes").run().succeeds();
    lab.write("fence.yaml", "allow: [cdn.example.com:443]\n");
    let (command, shown) = session("docs/policy.md", "Trust");
    let screen = confirm(typed(&lab, &command)).stdout.replace('\r', "");
    assert!(screen.starts_with(shown.trim_end()), "{screen}");

    fs::remove_file("fence.yaml").unwrap();
    confirm(block(&lab, "docs/policy.md", "Learning a list"));
    typed(&lab, "fence check example.com:443").run().succeeds();
}

#[test]
fn proxies() {
    let (lab, site) = lab();
    let company = Company::start(&lab, spare(30));
    lab.dns().add("proxy.example.com", [spare(30)]);
    let commands = manual::block("docs/proxy.md", "The proxy");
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
    block(&lab, "docs/receipts.md", "Reading one")
        .run()
        .succeeds();
    assert!(lab.read("report.html").contains("203.0.113.9"));
    block(&lab, "docs/receipts.md", "Events")
        .run()
        .prints_only("3\n");
}

#[test]
fn changing_a_running_fence() {
    let (lab, _) = lab();
    let id = lab.start_fence(Who::User, "");
    let on_run = |commands: String| typed(&lab, &commands.replace(SAMPLE_ID_START, &id));
    let reload = on_run(manual::block("docs/running.md", "Changing a running fence"));
    reload.run().succeeds().prints(&id);
    confirm(on_run(manual::block(
        "docs/running.md",
        "Allowing one more host",
    )));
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
    let commands = manual::block("docs/running.md", "Asking about unlisted names");
    let commands = commands.replace("/usr/share/doc/fence/examples", "/tmp");
    typed(&lab, &commands).run().succeeds();
    assert_eq!(site.seen().len(), 1);
}

#[test]
fn tracing_files() {
    let (lab, _) = lab();
    typed(&lab, "mkdir ~/data").run().succeeds();
    lab.write("work", "touch ~/data/new || true");
    let run = block(&lab, "docs/running.md", "Finding refused files and sockets").run();
    run.succeeds().prints("write:").prints("~/data");
}

#[test]
fn sharing() {
    let (lab, site) = lab();
    block(&lab, "docs/sharing.md", "One fence for many commands")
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
        let commands =
            manual::block("docs/agents.md", "Coding agents").replace('\n', " --version\n");
        let run = typed(&lab, &commands).run().succeeds();
        run.prints("(Claude Code)").prints("codex-cli");
    }
}
