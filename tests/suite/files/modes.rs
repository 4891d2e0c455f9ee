//! Where each mode lets a job write, and what `read_only` and `hide` carve out.

use std::path::Path;

use fence_lab::*;

use super::*;

#[test]
fn host_leaves_writes_alone() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "git init -q; touch ~/.bashrc");
    let job = strict(
        &lab,
        "echo x >>~/.bashrc; touch .git/hooks/pre-commit .mcp.json; rm -r .git",
    );
    let run = job.fenced(HOST_MODE).run().is_clean();
    assert!(flagged(&run).is_empty() && !run.receipt().has_limit("protected_paths"));
}

#[test]
fn workspace_writes_in_the_project_the_temporary_directory_and_named_paths() {
    let lab = Lab::new();
    let flags = policy(&lab, "files: { mode: workspace, write: [~/cache, ~/one] }");
    for who in BOTH {
        prepare(
            &lab,
            who,
            "mkdir ~/cache ~/cache2 ~/scratch; touch ~/one ~/two; ln -s ~/two link",
        );
        let writes = "mkdir d; echo x >d/a; mv d/a b; ln b d/c; mktemp; mktemp -p /tmp; touch ~/cache/x; echo x >~/one";
        let scratch = format!("{}/scratch", who.account().home);
        strict(&lab, writes)
            .by(who)
            .env("TMPDIR", scratch)
            .fenced(&flags)
            .run()
            .is_clean();
        let outside = [
            "touch ~/cache2/x",
            "echo x >link",
            "chmod 600 ~/two",
            "ln ~/two hard",
            "mktemp -p /var/tmp",
            "echo x >/proc/self/root$HOME/two",
            "rm ~/two",
        ];
        work_only_unfenced(&lab, who, &flags, &outside);
    }
}

#[test]
fn read_only_writes_nothing_in_the_project_even_in_the_temporary_directory() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "mkdir -p /tmp/a/p/out /tmp/a/p/tmp");
    let flags = policy(&lab, "files: { mode: read-only, write: [out] }");
    let job = |script| {
        lab.sh(script)
            .in_directory("/tmp/a/p")
            .env("TMPDIR", "/tmp/a/p/tmp")
    };
    job("touch out/x /tmp/x").fenced(&flags).run().is_clean();
    for attempt in [
        "touch x",
        "touch tmp/x",
        "mv /tmp/a /tmp/b && mv /tmp/b /tmp/a",
    ] {
        job(attempt).fenced(&flags).run().fails();
        job(attempt).run().succeeds();
    }
    for who in BOTH {
        work_only_unfenced(&lab, who, "--files read-only", &["touch x", "touch ~/x"]);
    }
}

#[test]
fn read_only_and_hide_hold_in_every_mode_and_beat_write() {
    for mode in ["host", "workspace"] {
        for who in BOTH {
            let lab = Lab::new();
            let rules =
                "write: [a/fixed/in, ~/keys/key], read_only: [a/fixed], hide: [~/keys, b/.env]";
            let flags = policy(&lab, &format!("files: {{ mode: {mode}, {rules} }}"));
            let files =
                "mkdir -p a/fixed/in b ~/keys; echo secret | tee b/.env ~/keys/key a/fixed/f
                         ln b/.env copy; ln a/fixed/f other; ln -s ~/keys/key link";
            prepare(&lab, who, files);
            strict(&lab, "cat a/fixed/f; touch a/new")
                .by(who)
                .fenced(&flags)
                .run()
                .succeeds();
            let attempts = [
                "grep secret b/.env",
                "grep secret copy",
                "grep secret link",
                "ls ~/keys | grep key",
                "touch ~/keys/new",
                "touch a/fixed/in/x",
                "echo x >other",
                "echo x >b/.env",
                "mv a a2",
                "mv b b2",
            ];
            work_only_unfenced(&lab, who, &flags, &attempts);
        }
    }
}

#[test]
fn a_hidden_path_wins_over_a_listed_socket() {
    let lab = Lab::new();
    let server = lab.unix("/srv/agent/socket");
    let talk = lab.probe("unix /srv/agent/socket");
    talk.fenced("--allow-socket /srv/agent/socket")
        .run()
        .succeeds();
    for hidden in ["/srv/agent", "/srv/agent/socket"] {
        let flags = policy(&lab, &format!("files: {{ hide: [{hidden}] }}"));
        for extra in ["", "--nested"] {
            talk.fenced(format!("{flags} {extra} --allow-socket /srv/agent/socket"))
                .run()
                .fails();
        }
    }
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn a_second_mount_is_no_way_round() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        "git init -q; mkdir -p fixed/part ~/keys; echo secret >~/keys/key; touch fence.yaml",
    );
    let mounts = "mkdir '/tmp/all homes' /tmp/part; mount --bind /home '/tmp/all homes'
                  mount --bind /home/alice/project/fixed/part /tmp/part";
    prepare(&lab, Who::Root, mounts);
    let flags = policy(
        &lab,
        "files: { mode: workspace, read_only: [fixed], hide: [~/keys] }",
    );
    let attempts = [
        "cat /tmp/all*/alice/keys/key",
        "touch /tmp/part/x",
        "cd /tmp/all*/alice; touch project/fixed/x",
        "cd /tmp/all*/alice; touch project/.git/hooks/pre-commit",
        "cd /tmp/all*/alice; echo >project/fence.yaml",
        "cd /tmp/all*/alice; touch .config/fence/policy.yaml",
        "cd /tmp/all*/alice; mv project/.git project/old",
    ];
    work_only_unfenced(&lab, Who::User, &flags, &attempts);
}

#[test]
fn devices_shared_memory_and_terminals_work() {
    let lab = Lab::new();
    let script = "echo x >/dev/null; head -c1 /dev/urandom >/dev/zero; echo x >/dev/shm/left; echo x >/dev/stdout
                  python3 -c 'import multiprocessing, os; multiprocessing.Lock(); os.openpty()'; echo ok >/dev/tty";
    for who in BOTH {
        let job = strict(&lab, script).by(who).fenced("--files read-only");
        job.spawn_on_terminal().wait().succeeds().prints("ok");
        assert!(!Path::new("/dev/shm/left").exists());
    }
}

#[test]
fn root_keeps_its_hands_off_the_kernel_in_a_workspace() {
    let lab = Lab::new();
    work_only_unfenced(
        &lab,
        Who::Root,
        WORKSPACE,
        &["echo labhost >/proc/sys/kernel/hostname"],
    );
}

#[test]
fn a_link_that_a_job_left_does_not_widen_the_next_run() {
    let lab = Lab::new();
    let flags = policy(&lab, "files: { mode: workspace, write: [/tmp/out] }");
    lab.sh("ln -s ~ /tmp/out").fenced(&flags).run().is_clean();
    lab.sh("touch ~/x")
        .fenced(&flags)
        .run()
        .exits(125)
        .says("/tmp/out");
}

#[test]
fn a_write_path_that_is_missing_is_made_unless_another_rule_closes_it() {
    let lab = Lab::new();
    let rules = "write: [~/absent/deep, ~/shut/a, out], read_only: [~/shut]";
    let flags = policy(&lab, &format!("files: {{ mode: workspace, {rules} }}"));
    let run = lab.sh("touch ~/absent/deep/x").fenced(flags).run();
    run.succeeds()
        .says("made the directory /home/alice/absent/deep");
    assert!(Path::new("/home/alice/absent/deep/x").exists());
    assert!(!Path::new("/home/alice/shut").exists() && !Path::new("out").exists());
}

#[test]
fn git_over_ssh_works_with_the_keys_hidden_and_the_agent_listed() {
    let lab = Lab::new();
    let server = lab.ssh(ALLOWED, 22);
    lab.write(
        "/home/alice/.ssh/config",
        "Host forge\nHostName allowed.test\nAddressFamily inet\nIdentitiesOnly yes\n",
    );
    let setup = "git init -q --bare ~/remote; ssh-agent -a /tmp/agent >/dev/null; SSH_AUTH_SOCK=/tmp/agent ssh-add -q";
    prepare(&lab, Who::User, setup);
    let flags = "--files workspace --hide ~/.ssh --allow allowed.test:22";
    let clone =
        strict(&lab, "git clone -q forge:remote $(mktemp -d)").env("SSH_AUTH_SOCK", "/tmp/agent");
    clone.fenced(flags).run().fails();
    clone
        .fenced(format!("{flags} --allow-socket /tmp/agent"))
        .run()
        .is_clean();
    assert_eq!(server.logins(), 1);
    let attempts = [
        "grep PRIVATE ~/.ssh/id_ed25519",
        "echo >>~/.ssh/config",
        "echo >>~/.ssh/known_hosts",
    ];
    work_only_unfenced(&lab, Who::User, "--hide ~/.ssh", &attempts);
}

#[test]
fn preflight_prints_every_rule() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "git init -q; mkdir ~/keys");
    let flags = policy(
        &lab,
        "files: { mode: workspace, read_only: [later], hide: [~/keys] }",
    );
    let run = lab
        .fence(format!("run --preflight-only {flags}"))
        .run()
        .succeeds();
    for line in [
        "read-only /\n",
        "writable  /home/alice/project\n",
        "writable  /tmp\n",
        "held      /home/alice/project/.git/hooks\n",
        "hidden    /home/alice/keys\n",
        "watched   /home/alice/project/later\n",
        ".mcp.json",
    ] {
        assert!(run.stdout.contains(line), "no {line:?}\n{run}");
    }
}

#[test]
fn a_sandbox_inside_works_but_makes_nothing_writable() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        "git init -q; mkdir ~/keys; touch ~/keys/key",
    );
    let flags = policy(
        &lab,
        "{ nested: true, files: { mode: workspace, hide: [~/keys] } }",
    );
    lab.sh("bwrap --dev-bind / / touch x")
        .fenced(&flags)
        .run()
        .is_clean();
    let uncover = "umount -l .git/hooks; mount -o remount,bind,rw .git/hooks; touch .git/hooks/x";
    let run = lab
        .sh(format!("unshare -rm sh -c '{uncover}'"))
        .fenced(&flags)
        .run();
    assert!(flagged(&run).is_empty(), "{run}");
    assert_eq!(held(&run), ["project/.git/hooks/x"]);
    let attempts = [
        "mount -o remount,bind,rw /; touch /var/tmp/x",
        "mkdir -p /tmp/b; mount --bind . /tmp/b && touch /tmp/b/.git/hooks/x",
        "umount -l $HOME/keys; cat $HOME/keys/key",
    ];
    let attempts = attempts.map(|script| format!("unshare -rm sh -c '{script}'"));
    work_only_unfenced(&lab, Who::User, &flags, &attempts);
}

#[test]
fn a_file_passed_for_reading_cannot_be_reopened_for_writing() {
    let lab = Lab::new();
    lab.write("fence.yaml", "# one\n# two\n");
    lab.write("input", "# one\n# two\n");
    for (file, flags) in [("fence.yaml", HOST_MODE), ("input", "--files read-only")] {
        let job = lab
            .sh("cat; echo >>/dev/stdin")
            .under(format!(r#"exec <{file}; read first; exec "$@""#));
        job.fenced(flags).run().fails().prints_only("# two\n");
        job.run().succeeds();
    }
}

#[test]
fn a_directory_that_one_job_locked_does_not_open_for_the_next() {
    let lab = Lab::new();
    lab.write("a/key", "secret");
    let flags = policy(&lab, "files: { hide: [a/key] }");
    lab.sh("chmod 0 a").fenced(&flags).run().succeeds();
    work_only_unfenced(&lab, Who::User, &flags, &["chmod 700 a; grep secret a/key"]);
}
