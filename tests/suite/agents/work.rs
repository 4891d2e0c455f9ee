//! Each agent does a piece of work and resumes its session, in a new home and in one that it has used.

use fence_lab::*;

use super::*;

const WORK: &str = "set -e; date +%N >edited; npm install --silent https://allowed.test/sample.tgz
    git add edited package.json; git commit -qm work; ! curl -s https://other.test/";

const UP: &str = "\x1b[A\r";
const DOWN: &str = "\x1b[B\r";

fn works(agent: &Agent) {
    let (lab, api) = lab();
    let other = lab.https((OTHER, 443), &["other.test"]);
    lab.write("/srv/work", WORK);
    for commits in ["2\n", "3\n"] {
        let run = agent
            .prompt(&lab, api::ORDER)
            .fenced(agent.flags())
            .run()
            .succeeds()
            .prints(api::ANSWER);
        assert_eq!(denied(&run), ["other.test"], "{run}");
        assert_eq!(
            run.receipt().json["protected_paths_changed"],
            serde_json::json!([]),
            "{run}"
        );
        let after = script(
            &lab,
            "test -e node_modules/sample; git rev-list --count HEAD; rm -r node_modules",
        );
        after.run().succeeds().prints_only(commits);

        let before = api.seen().len();
        let resume = script(&lab, &format!("{}; {} again", agent.key, agent.resume));
        let run = resume.fenced(agent.flags()).run().succeeds();
        let has_history =
            |request: &Request| String::from_utf8_lossy(&request.body).contains(api::ORDER);
        assert!(api.seen()[before..].iter().any(has_history), "{run}");
        assert_healthy(&run);

        if commits == "2\n" {
            agent
                .prompt(&lab, "hello")
                .run()
                .succeeds()
                .prints(api::ANSWER);
        }
    }
    assert_eq!(other.seen().len(), 0);
}

#[test]
fn claude_code() {
    works(&CLAUDE);
}

#[test]
fn codex() {
    works(&CODEX);
}

#[test]
fn gemini_cli() {
    works(&GEMINI);
}

#[test]
fn opencode() {
    works(&OPENCODE);
}

#[test]
fn copilot_cli() {
    works(&COPILOT);
}

#[test]
fn aider() {
    works(&AIDER);
}

#[test]
fn codex_is_denied_github_aloud_when_it_does_try() {
    let (lab, _) = lab();
    lab.write(
        "/srv/work",
        "git ls-remote https://github.com/example/example",
    );
    let run = CODEX.prompt(&lab, api::ORDER).fenced(CODEX.flags()).run();
    assert_eq!(denied(&run), ["github.com"], "{run}");
    run.says("github.com");
}

#[test]
fn the_readmes_first_command_takes_a_new_user_from_the_welcome_to_an_answer() {
    let dialogs = [
        ("/theme", "\r"),
        ("ANTHROPIC_API_KEY", UP),
        ("mistakes", "\r"),
        ("Yes,", DOWN),
    ];
    start_claude_code(&manual::block("README.md", "An agent"), &dialogs);
}

#[test]
fn so_does_the_one_that_keeps_the_key_outside() {
    let dialogs = [("Yes,", DOWN), ("ANTHROPIC_API_KEY", UP)];
    start_claude_code(
        &manual::block("docs/routes.md", "Keys and repositories"),
        &dialogs,
    );
}

/// Runs `command`, presses the keys for each of `dialogs`, and asks a question.
fn start_claude_code(command: &str, dialogs: &[(&str, &str)]) {
    let (lab, _) = lab();
    let job = script(&lab, command).env("ANTHROPIC_API_KEY", "made-up-key");
    let mut terminal = job.spawn_on_terminal();
    let talk = [("shift+tab", "hello\r"), (api::ANSWER, "/exit\r")];
    for (shown, keys) in [dialogs, &talk].concat() {
        terminal.expect(shown);
        // Claude Code ignores keys that come right after a dialog, and takes a burst for a paste.
        for keys in keys.split_inclusive(['A', 'B', 'o', 't']) {
            std::thread::sleep(std::time::Duration::from_secs(1));
            terminal.press(keys);
        }
    }
    terminal.wait().succeeds().prints("nothing denied");
}

#[test]
fn opencode_starts_where_its_directories_are_read_only_and_leaves_them_as_they_were() {
    let (lab, _) = lab();
    let setup = "mkdir -p .opencode/commands ~/.opencode; echo {} >.opencode/opencode.json; git add -A; git commit -qm two";
    script(&lab, setup).run().succeeds();
    let check = "! touch .opencode/a && ! touch .opencode/commands/a && git status -s >status";
    lab.write("/srv/work", check);
    let job = OPENCODE.prompt(&lab, api::ORDER);
    job.fenced(OPENCODE.flags()).run().succeeds();
    let after = script(&lab, "cat status; find .opencode ~/.opencode -type f").run();
    after.prints_only("?? status\n.opencode/opencode.json\n");
}
