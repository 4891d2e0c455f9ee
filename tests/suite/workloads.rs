//! Ordinary development work, which the jail must not break.

use fence_lab::*;

/// The job prints `expected` without the fence and, with no denial, inside it.
#[track_caller]
fn assert_works(job: &Job, flags: &str, expected: &str) {
    job.run().succeeds().prints(expected);
    job.fenced(flags).run().is_clean().prints(expected);
}

#[test]
fn ssh_agent_works_when_listed_and_only_then() {
    let lab = Lab::new();
    let server = lab.ssh(ALLOWED, 22);
    let socket = "/tmp/agent.sock";
    lab.sh(format!(
        "ssh-agent -a {socket} >/dev/null && ssh-add ~/.ssh/id_ed25519 && rm ~/.ssh/id_ed25519*"
    ))
    .env("SSH_AUTH_SOCK", socket)
    .run()
    .succeeds();
    lab.write(
        "/srv/policy.yaml",
        "allow: [allowed.test]\nallow_sockets: [$SSH_AUTH_SOCK]\n",
    );
    let ssh = lab
        .sh("ssh -o BatchMode=yes allowed.test echo in")
        .env("SSH_AUTH_SOCK", socket);

    assert_works(&ssh, "--policy /srv/policy.yaml", "in");
    ssh.fenced("--allow allowed.test")
        .run()
        .fails()
        .says("Permission denied");
    assert_eq!(server.logins(), 2);
}

#[test]
fn makes_jobserver_reaches_a_fenced_sub_make() {
    let lab = Lab::new();
    // Each target waits for the other, so the sub-make ends only if it gets a second job slot.
    lab.write("inner.mk", "all: a b\n\t@rm a b; echo both\na b:\n\t@touch $@; until test -e a -a -e b; do sleep 0.05; done\n");
    lab.write("Makefile", "all:\n\t+@$(START) $(MAKE) -f inner.mk\n");
    for start in ["", "fence run --"] {
        let run = lab
            .command(["make", "-j2", &format!("START={start}")])
            .run()
            .succeeds()
            .prints("both");
        assert!(!run.stderr.contains("jobserver"), "{run}");
    }
}

#[test]
fn process_substitution_reaches_the_command() {
    let lab = Lab::new();
    for start in ["", "fence run --"] {
        lab.command([
            "bash",
            "-c",
            &format!("{start} cat <(echo one) <(echo two)"),
        ])
        .run()
        .succeeds()
        .prints_only("one\ntwo\n");
    }
}

#[test]
fn nodes_ipc_channel_reaches_a_fenced_child() {
    let lab = Lab::new();
    lab.write(
        "child.js",
        "process.once('message', text => process.send(text + ' and back', () => process.exit()))",
    );
    lab.write(
        "parent.js",
        "const [program, ...words] = process.argv.slice(2);
         const child = require('child_process').spawn(program, words, { stdio: ['pipe', 'pipe', 'inherit', 'ipc'] });
         child.on('message', console.log).send('there');",
    );
    for start in ["", "fence run --"] {
        lab.sh(format!("node parent.js {start} node child.js"))
            .run()
            .succeeds()
            .prints("there and back");
    }
}

#[test]
fn the_jobs_own_tmux_works_and_the_hosts_is_out_of_reach() {
    let lab = Lab::new();
    let session = |name: &str| {
        lab.sh(format!("tmux new -d -s {name} 'echo shown; sleep 600' && until tmux capture-pane -p -t {name} | grep shown; do sleep 0.05; done"))
    };
    session("outside").run().succeeds().prints("shown");

    let list = lab.sh("tmux ls");
    list.run().succeeds().prints("outside");
    list.fenced("").run().fails();
    session("inside")
        .fenced("")
        .run()
        .is_clean()
        .prints("shown");
    assert!(
        !list
            .run()
            .succeeds()
            .prints("outside")
            .stdout
            .contains("inside")
    );
}

#[test]
fn python_multiprocessing_and_asyncio_work() {
    let lab = Lab::new();
    lab.write(
        "work.py",
        "import asyncio, multiprocessing
if __name__ == '__main__':
    for method in ('fork', 'spawn', 'forkserver'):
        context = multiprocessing.get_context(method)
        with context.Pool(2) as pool, context.Manager() as manager:
            print(sum(manager.list(pool.map(abs, [-1, -2]))), end=' ')
    print(asyncio.run(asyncio.to_thread(abs, -4)))
",
    );
    assert_works(&lab.sh("python3 work.py"), "", "3 3 3 4");
}

#[test]
fn headless_chromium_loads_a_listed_page_and_not_its_unlisted_script() {
    let lab = Lab::new();
    let page = "<script src=http://other.test/a.js></script><script>document.write(6 * 7)</script>";
    for address in [ALLOWED, ALLOWED_V6] {
        lab.http_with((address, 80), move |_| servers::Response::ok(page));
    }
    let third_party = [OTHER, OTHER_V6].map(|address| lab.http((address, 80)));
    let requests = || {
        third_party
            .iter()
            .map(|log| log.seen().len())
            .sum::<usize>()
    };
    let chromium = lab.sh(
        "chromium --headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update \
         --user-data-dir=$(mktemp -d) --dump-dom http://allowed.test/",
    );
    chromium.run().succeeds().prints("42");
    assert_eq!(requests(), 1);

    chromium
        .fenced("--allow allowed.test")
        .run()
        .succeeds()
        .prints("42")
        .receipt()
        .denial("other.test");
    assert_eq!(requests(), 1);
}

#[test]
fn an_agents_own_bubblewrap_sandbox_works_when_nested_and_is_still_fenced() {
    let lab = Lab::new();
    lab.tcp((ALLOWED, 7000));
    let other = lab.tcp((OTHER, 7000));
    let bwrap = |script: &str| {
        lab.sh(format!("bwrap --unshare-all --share-net --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp {script}"))
    };
    let flags = "--nested --allow allowed.test";
    assert_works(&bwrap("probe tcp allowed.test:7000"), flags, "knock");

    let unlisted = bwrap(&format!("probe tcp {OTHER}:7000"));
    unlisted.run().succeeds();
    unlisted
        .fenced(flags)
        .run()
        .fails()
        .prints("refused: EPERM");
    assert_eq!(other.seen().len(), 1);
}

#[test]
fn a_large_transfer_arrives_intact_in_both_directions() {
    let lab = Lab::new();
    let mut random = fastrand::Rng::with_seed(7);
    lab.write(
        "upload",
        (0..8_000_000).map(|_| random.u8(..)).collect::<Vec<_>>(),
    );
    lab.https_with((ALLOWED, 443), &["allowed.test"], |request| {
        servers::Response::ok(request.body.clone())
    });
    let curl = lab.sh("curl -4fs -H Expect: --data-binary @upload https://allowed.test/ | cmp - upload && echo same");
    assert_works(&curl, "--allow allowed.test", "same");
}
