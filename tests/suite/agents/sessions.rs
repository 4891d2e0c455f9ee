//! A job gets this project's sessions and no others, and a session resumes on both sides of the fence.

use super::*;

const PROJECT: &str = "/home/alice/project";
const MEMORY: &str = "/home/alice/.claude/projects/-home-alice-project/memory";

/// Starts a session outside, continues it inside and then outside again, and does the same the other
/// way round. Another project's session stays out of the job's reach all the while.
fn shares_only_this_projects(agent: &Agent, sessions: &str, directory: &str) {
    let (lab, api) = lab();
    // Claude Code's name for this project is the start of its name for the other.
    let other = "/home/alice/project-two";
    let setup = format!("git init -q {other}; mkdir -p '{directory}'");
    script(&lab, &setup).run().succeeds();
    let elsewhere = agent.prompt(&lab, "word-of-another").in_directory(other);
    elsewhere.run().succeeds();

    let start = |word| agent.prompt(&lab, word).in_directory(directory);
    let resume = |word| {
        script(&lab, &format!("{}; {} {word}", agent.key, agent.resume)).in_directory(directory)
    };
    let remembers = |job: Job, word: &str| {
        let before = api.seen().len();
        let run = job.run().succeeds();
        let has_word = |request: &Request| String::from_utf8_lossy(&request.body).contains(word);
        assert!(api.seen()[before..].iter().any(has_word), "{word}\n{run}");
    };
    start("word-one").fenced(agent.flags()).run().succeeds();
    remembers(resume("word-two"), "word-one");
    remembers(resume("word-three").fenced(agent.flags()), "word-two");
    start("word-four").run().succeeds();
    remembers(resume("word-five").fenced(agent.flags()), "word-four");
    remembers(resume("word-six"), "word-five");

    // A fenced run there leaves copies in fence's state too.
    let there = lab.sh("true").in_directory(other);
    there.fenced(agent.flags()).run().succeeds();
    let top = sessions.split('/').next().unwrap();
    let search = lab.sh(format!(
        "grep -rl word-of-another ~/{top} ~/.local/state/fence/projects"
    ));
    search.fenced(agent.flags()).run().prints_only("");
    let remove = lab.sh(format!("rm -rf ~/{sessions}/*"));
    remove.fenced(agent.flags()).run().succeeds();
    search.run().prints(sessions);
    lab.sh(format!("grep -rq word-six ~/{sessions}"))
        .run()
        .succeeds();
}

#[test]
fn claude_code() {
    shares_only_this_projects(&CLAUDE, ".claude/projects", PROJECT);
}

#[test]
fn claude_code_in_a_subdirectory_with_a_long_path() {
    let directory = format!("{PROJECT}/{}/größe 🦀", "long.".repeat(40));
    shares_only_this_projects(&CLAUDE, ".claude/projects", &directory);
}

#[test]
fn codex() {
    // `--last` goes by an index, of which each side has its own. So name the newest session by its id.
    let resume =
        "codex exec resume $(ls -t ~/.codex/sessions/*/*/*/* | head -1 | tail -c 43 | head -c 36)";
    let agent = Agent { resume, ..CODEX };
    shares_only_this_projects(&agent, ".codex/sessions", PROJECT);
}

#[test]
fn copilot_cli() {
    shares_only_this_projects(&COPILOT, ".copilot/session-state", PROJECT);
}

#[test]
fn a_job_plants_nothing_in_another_projects_sessions() {
    let cursor = "$(printf $HOME/DIR | md5sum | cut -c-32)";
    #[rustfmt::skip]
    let sessions = [
        ("claude-code", ".claude/projects/-home-alice-DIR/memory/MEMORY.md".into(), "DIR"),
        ("codex", ".codex/sessions/2026/01/01/DIR.jsonl".into(), r#"{"payload": {"cwd": "/home/alice/DIR"}}"#),
        ("copilot-cli", ".copilot/session-state/DIR/workspace.yaml".into(), "cwd: /home/alice/DIR"),
        ("cursor-agent", format!(".cursor/chats/{cursor}/a/store.db"), "DIR"),
    ];
    for (preset, path, text) in sessions {
        let lab = Lab::new();
        let flags = format!("--preset {preset}");
        let sh = |script: &str, directory| {
            lab.sh(format!("f=~/{path}; {script}").replace("DIR", directory))
        };
        let write = format!("mkdir -p $(dirname $f); echo '{text}' >$f");
        for directory in ["project", "other"] {
            sh(&write, directory).fenced(&flags).run().succeeds();
        }
        sh("test -e $f", "project").run().succeeds();
        sh("test -e $f", "other").run().fails();

        let keep = format!("{write}; echo '# mine' >>$f");
        sh(&keep, "other").run().succeeds();
        let read = sh("grep -q mine $f", "other");
        read.run().succeeds();
        read.fenced(&flags).run().fails();
    }
}

#[test]
fn a_job_cannot_move_a_session_to_another_project_or_take_one_over() {
    let lab = Lab::new();
    let line = |directory| format!(r#"echo '{{"payload": {{"cwd": "/home/alice/{directory}"}}}}'"#);
    let ours = line("project");
    let theirs = line("other");
    let setup = format!(
        "mkdir -p ~/.codex/sessions; cd ~/.codex/sessions; {ours} >a.jsonl; {theirs} >b.jsonl"
    );
    lab.sh(setup).run().succeeds();
    let all = lab.sh("tail ~/.codex/sessions/*");
    let before = all.run().stdout;
    let job = lab.sh(format!(
        "ln -s ../other link; cd ~/.codex/sessions; {theirs} >>a.jsonl; {ours} >b.jsonl; {} >c.jsonl; {} >d.jsonl",
        line("project/../other"),
        line("project/link"),
    ));
    job.fenced("--preset codex").run().succeeds();
    assert_eq!(all.run().stdout, before);
    job.run().succeeds();
    assert_ne!(all.run().stdout, before);
}

#[test]
fn directories_that_claude_code_names_alike_share_nothing() {
    let lab = Lab::new();
    let shared = "~/.claude/projects/-home-alice-project-web";
    let setup = format!(
        "git init -q; mkdir -p web ~/project-web {shared}/memory; echo theirs >{shared}/memory/a"
    );
    lab.sh(setup).run().succeeds();
    let job = lab.sh(format!(
        r#"cat {shared}/memory/a; mkdir -p {shared}; echo '{{"cwd": "{PROJECT}/web"}}' >{shared}/a.jsonl"#
    ));
    let in_web = job.in_directory(format!("{PROJECT}/web"));
    let run = in_web.fenced("--preset claude-code").run();
    run.prints_only("").says("is also another directory's");

    // Once the other directory is gone, its transcripts still say whose the memory is.
    let leave =
        format!(r#"rmdir ~/project-web; echo '{{"cwd": "{PROJECT}-web"}}' >{shared}/b.jsonl"#);
    lab.sh(leave).run().succeeds();
    in_web.fenced("--preset claude-code").run().prints_only("");
    lab.sh(format!("ls {shared}"))
        .run()
        .prints_only("b.jsonl\nmemory\n");
    in_web.run().prints("theirs");
}

#[test]
fn a_worktree_has_its_repositorys_memory_but_not_the_main_checkouts_transcripts() {
    let (lab, _) = lab();
    let setup = format!(
        "git worktree add -q ~/linked; mkdir -p {MEMORY}; cd {MEMORY}; echo one >a; touch ../b.jsonl"
    );
    script(&lab, &setup).run().succeeds();
    let job = lab.sh(format!(
        "cd {MEMORY}; ls ..; echo two >>a; ln -s ~/.bashrc link"
    ));
    let job = job.in_directory("/home/alice/linked");
    job.fenced("--preset claude-code")
        .run()
        .prints_only("memory\n");
    let after = lab.sh(format!("cd {MEMORY}; ls; cat a"));
    after.run().prints_only("a\none\ntwo\n");
}

#[test]
fn a_file_that_changed_on_both_sides_is_the_users_and_the_jobs_version_is_kept() {
    let lab = Lab::new();
    let write = |text| format!("mkdir -p {MEMORY}; echo {text} >{MEMORY}/a");
    let job = lab.sh(format!("{}; echo up; read go; true", write("the job")));
    let mut running = job.fenced("--preset claude-code").spawn();
    running.expect("up");
    lab.sh(write("mine")).run().succeeds();
    let run = running
        .wait()
        .succeeds()
        .says("both inside the fence and outside");
    assert_eq!(lab.read(format!("{MEMORY}/a")), "mine\n");
    let (_, rest) = run.stderr.split_once("the job's version is ").unwrap();
    assert_eq!(lab.read(rest.lines().next().unwrap()), "the job\n");
}
