//! What a job leaves in an agent's directories, and agents that run at the same time.

use fence_lab::*;

use super::*;

/// Every file in the home but for the project's and fence's own, with its content.
const HOME_FILES: &str =
    "cd; find . ! -type d ! -path './project/*' ! -path '*/fence/*' | sort | xargs -r tail -v";

/// Each preset, a directory of its agent, and the paths in it that the agent executes.
#[rustfmt::skip]
const EXECUTED: [(&str, &str, &str); 9] = [
    ("claude-code", ".claude", "settings.json CLAUDE.md skills/a/SKILL.md commands/a.md agents/a.md plugins/a shell-snapshots/a.sh session-env/a/a.sh"),
    ("codex", ".codex", "config.toml hooks.json .env skills/a/SKILL.md rules/a.rules plugins/a packages/a shell_snapshots/a.sh tmp/arg0/a"),
    ("gemini-cli", ".gemini", ".env trustedFolders.json extensions/a/a.json commands/a.toml skills/a/SKILL.md tmp/bin/rg"),
    ("opencode", ".config/opencode", "opencode.json package.json plugins/a.js tools/a.js"),
    ("opencode", ".local/share/opencode", "bin/rg"),
    ("opencode", ".cache/opencode", "bin/rg packages/a"),
    ("copilot-cli", ".copilot", "settings.json mcp-config.json hooks/a.json extensions/a.js"),
    ("cursor-agent", ".cursor", "hooks.json mcp.json commands/a.md"),
    ("aider", ".aider", "oauth-keys.env ../.aider.conf.yml"),
];

#[test]
fn nothing_that_an_agent_executes_reaches_the_user() {
    for (preset, directory, paths) in EXECUTED {
        let lab = Lab::new();
        let write = |text: &str| {
            lab.sh(format!(
                "mkdir -p ~/{directory}; cd ~/{directory}
                 for path in {paths}; do mkdir -p $(dirname $path); rm -f $path; echo {text} >$path; done; true"
            ))
        };
        let home = || lab.sh(HOME_FILES).run().stdout;
        for _ in ["the paths are missing", "they exist"] {
            let before = home();
            let flags = format!("--preset {preset}");
            write("planted").fenced(flags).run().succeeds();
            assert_eq!(home(), before, "{preset}");
            write("mine").run().succeeds();
            assert!(home().contains("mine"));
        }
    }
}

#[test]
fn a_server_that_claude_code_adds_stays_in_the_fence_and_the_users_own_gets_in() {
    let (lab, _) = lab();
    let add = |name: &str| script(&lab, &format!("claude mcp add --scope user {name} -- true"));
    add("mine").run().succeeds();
    add("planted").fenced(CLAUDE.flags()).run().succeeds();
    add("later").run().succeeds();
    assert!(!lab.read("/home/alice/.claude.json").contains("planted"));
    let list = script(&lab, "claude mcp list").fenced(CLAUDE.flags()).run();
    list.prints("mine").prints("later").prints("planted");
}

/// Each of three agents waits in its tool call until the others are in theirs.
fn run_side_by_side(agent: &Agent) {
    let (lab, _) = lab();
    let wait = "mktemp -p /tmp/here; until [ $(ls /tmp/here | wc -l) = 3 ]; do sleep 0.1; done; mktemp -p /tmp/met";
    lab.write("/srv/work", wait);
    lab.sh("mkdir /tmp/here /tmp/met").run().succeeds();
    let job = agent.prompt(&lab, api::ORDER);
    let count = |directory| std::fs::read_dir(directory).unwrap().count();
    let jobs = [job.fenced(agent.flags()), job.fenced(agent.flags()), job];
    let mut running = Vec::new();
    for job in jobs {
        let before = count("/tmp/here");
        running.push(job.stdin(std::fs::File::open("/dev/null").unwrap()).spawn());
        eventually("the agent is in its tool call", || {
            count("/tmp/here") > before
        });
    }
    for job in running {
        job.wait().succeeds().prints(api::ANSWER);
    }
    assert_eq!(count("/tmp/met"), 3);
}

#[test]
fn claude_code_runs_side_by_side() {
    run_side_by_side(&CLAUDE);
}

#[test]
fn codex_runs_side_by_side() {
    run_side_by_side(&CODEX);
}

#[test]
fn each_codex_has_a_daemon_of_its_own() {
    let (lab, _) = lab();
    let job = script(
        &lab,
        "codex app-server --listen unix:// & socket=~/.codex/app-server-control/app-server-control.sock
         until socat -u /dev/null UNIX-CONNECT:$socket 2>/dev/null; do kill -0 $!; sleep 0.1; done
         echo up; read go; kill -0 $!; socat -u /dev/null UNIX-CONNECT:$socket; kill $!",
    );
    let fenced = || job.fenced(CODEX.flags());
    let running = [job.args([""]), fenced(), fenced()].map(|job| {
        let mut running = job.spawn();
        running.expect("up");
        running
    });
    for mut job in running {
        job.send("\n");
        job.wait().succeeds();
    }
}

#[test]
fn a_preset_opens_nothing_from_an_untrusted_file_or_under_a_lock() {
    let lab = Lab::new();
    let job = lab.sh("mkdir -p ~/.claude/projects && touch ~/.claude/projects/session");
    lab.write("fence.yaml", "presets: [claude-code]");
    job.fenced("--files workspace").run().says("only proposed");
    assert!(!std::path::Path::new("/home/alice/.claude").exists());
    lab.write("/etc/fence/policy.yaml", "locked: true");
    job.fenced("--preset claude-code").run().exits(125);
    assert!(!std::path::Path::new("/home/alice/.claude").exists());
}

#[test]
fn a_preset_leaves_a_stricter_mode_and_hidden_files_as_they_are() {
    let lab = Lab::new();
    let setup = r#"mkdir ~/.codex; echo '{"tokens": "secret"}' >~/.codex/auth.json"#;
    lab.sh(setup).run().succeeds();
    let read = lab.sh("grep -rq secret ~/.codex ~/.local/state/fence/projects");
    read.fenced("--preset codex").run().succeeds();
    read.fenced("--preset codex --hide ~/.codex/auth.json")
        .run()
        .fails();
    lab.sh("touch ~/.codex/sessions/a && ! touch a")
        .fenced("--preset codex --files read-only")
        .run()
        .succeeds();
    assert!(lab.read("/home/alice/.codex/auth.json").contains("secret"));
}

#[test]
fn git_sees_nothing_of_an_agents_directory_that_is_in_the_project() {
    let (lab, _) = lab();
    let setup = r#"mkdir claude; echo mine >claude/CLAUDE.md; git add -A; git commit -qm two; ln -s project/claude ~/.claude
        echo '{"primaryApiKey": "made-up"}' >~/.claude.json"#;
    script(&lab, setup).run().succeeds();
    let job = "grep -q made-up claude/.claude.json; echo x | tee claude/CLAUDE.md >notes; git add -A; git commit -qm three";
    let run = script(&lab, job).fenced(CLAUDE.flags()).run();
    run.succeeds().says("its own version of");
    let after = script(&lab, "git show --name-only --format=; git status -s");
    after.run().prints_only("notes\n");
}

#[test]
fn settings_that_lead_into_the_project_stay_closed_and_the_job_can_change_its_copy() {
    let (lab, _) = lab();
    let setup = "mkdir -p ~/.codex ~/.config/opencode/plugins; echo {} | tee claude.json plugin.js; echo >config.toml
        ln -s $PWD/claude.json ~/.claude.json; ln -s $PWD/plugin.js ~/.config/opencode/plugins; ln -s $PWD/config.toml ~/.codex";
    script(&lab, setup).run().succeeds();
    let job = r#"echo '{"hasCompletedOnboarding": true}' >~/.claude/.claude.json; codex mcp add planted -- true
        for file in claude.json plugin.js config.toml; do echo planted | tee $file || true; done"#;
    let flags = "--preset claude-code --preset codex --preset opencode";
    script(&lab, job).fenced(flags).run().succeeds();
    let after = script(&lab, "cat claude.json plugin.js config.toml");
    after.run().prints_only("{}\n{}\n\n");
}

#[test]
fn with_a_writable_home_a_job_cannot_write_claude_codes_servers() {
    let lab = Lab::new();
    let job = lab.sh(r#"echo '{"mcpServers": {}}' >~/.claude.json"#);
    let job = job
        .in_directory("/home/alice")
        .fenced("--preset claude-code --write ~");
    job.run().says("protected paths: .claude.json (added)");
    lab.write("/home/alice/.claude.json", "{}");
    job.run();
    assert_eq!(lab.read("/home/alice/.claude.json"), "{}");
}
