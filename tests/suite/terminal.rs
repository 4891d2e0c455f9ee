//! On a terminal, with sudo's `use_pty` on, a fenced command behaves as it would unfenced.
//!
//! Each session is played twice, and the first, with no fence, is the control.

use fence_lab::*;

const PROMPT: &str = "ready> ";

/// bob has the set-user-ID helper, and root a supervisor that gives up root.
const CALLERS: [Who; 3] = [Who::User, Who::NoSudo, Who::Root];

fn lab() -> Lab {
    let lab = Lab::new();
    lab.install_set_user_id_helper();
    lab.sh("chmod 755 ~; chmod 777 .").run().succeeds();
    lab
}

/// All start in alice's project.
fn unfenced_then_fenced<'lab>(lab: &Lab, job: &Job<'lab>) -> Vec<Job<'lab>> {
    let fenced = |who| job.by(who).in_directory(ALICE.project()).fenced("");
    let callers = CALLERS.into_iter().chain([Who::Sudo]);
    [job.clone()]
        .into_iter()
        .chain(callers.map(fenced))
        .chain([job.entering(&lab.start_fence(Who::User, ""))])
        .collect()
}

/// An interactive bash at its prompt, once for each way to start a command from it.
fn in_a_shell(lab: &Lab, session: impl Fn(&mut Terminal, &str)) {
    let fenced = CALLERS.map(|who| (who, "fence run --quiet --"));
    let exec = format!("fence exec {} --", lab.start_fence(Who::User, ""));
    for (who, start) in [(Who::User, ""), (Who::User, &exec)]
        .into_iter()
        .chain(fenced)
    {
        let bash = lab.command(["bash", "--norc", "--noediting", "-i", "-b"]);
        let bash = bash.by(who).in_directory(ALICE.project());
        let mut terminal = bash.env("PS1", PROMPT).spawn_on_terminal();
        terminal.expect(PROMPT);
        session(&mut terminal, start);
        terminal.type_line("exit 0");
        terminal.wait().succeeds();
    }
}

/// A script that says `up`, and then answers each line until the input ends.
fn write_parrot(lab: &Lab) {
    lab.write(
        "parrot",
        "echo up; while read line; do echo \"heard $line\"; done; exit 5\n",
    );
}

#[test]
fn the_command_has_the_callers_own_terminal() {
    let lab = lab();
    let job =
        lab.sh("tty; test -t 1 && test -t 2 && stty -g && stty size && echo direct >/dev/tty");
    let job = job.under(r#"tty; stty -g; "$@"; stty -g"#);
    for job in [job.clone(), job.fenced("--quiet")] {
        let run = job.spawn_on_terminal().wait().succeeds();
        let lines: Vec<_> = run.stdout.lines().map(str::trim).collect();
        let name = lines[0];
        let modes = lines[1];
        assert_eq!(
            lines[2..],
            [name, modes, "24 200", "direct", modes],
            "{run}"
        );
    }
}

#[test]
fn typed_lines_and_the_end_of_input_arrive() {
    let lab = lab();
    write_parrot(&lab);
    for job in unfenced_then_fenced(&lab, &lab.sh("sh parrot")) {
        let mut terminal = job.spawn_on_terminal();
        terminal.expect("up");
        terminal.type_line("hello");
        terminal.expect("heard hello");
        terminal.press(Terminal::CTRL_D);
        terminal.wait().exits(5);
    }
}

#[test]
fn what_is_typed_before_the_command_starts_is_not_lost() {
    let lab = lab();
    let mut terminal = lab
        .sh("read line; echo \"heard $line\"")
        .fenced("")
        .spawn_on_terminal();
    terminal.type_line("early");
    terminal.wait().succeeds().prints("heard early");
}

#[test]
fn ctrl_c_ends_the_command_by_sigint_and_the_receipt_is_finished() {
    let lab = lab();
    let mut terminal = lab
        .sh("echo up; exec sleep 600")
        .fenced("")
        .spawn_on_terminal();
    terminal.expect("up");
    terminal.press(Terminal::CTRL_C);
    assert!(
        terminal
            .wait()
            .dies_of(Signal::SIGINT)
            .receipt()
            .run
            .ended
            .is_some()
    );
}

#[test]
fn a_command_that_handles_ctrl_c_gets_it_once_and_goes_on_fenced() {
    let lab = lab();
    // Python delays a handler until `input` returns if the signal comes just before its read.
    let script = "import signal, socket
signal.signal(signal.SIGINT, lambda *_: print('interrupted again', flush=True))
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print('up', flush=True)
signal.sigwait([signal.SIGINT])
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
input('interrupted')
print(socket.gethostbyname('allowed.test'))";
    let job = lab.command(["python3", "-c", script]);
    let started = lab.start_fence(Who::User, "--allow allowed.test");
    for job in [
        job.clone(),
        job.fenced("--allow allowed.test"),
        job.entering(&started),
    ] {
        let mut terminal = job.spawn_on_terminal();
        terminal.expect("up");
        terminal.press(Terminal::CTRL_C);
        terminal.expect("interrupted");
        terminal.type_line("");
        let run = terminal.wait().succeeds().prints(&ALLOWED.to_string());
        assert_eq!(run.stdout.matches("interrupted").count(), 1, "{run}");
    }
}

#[test]
fn a_resize_reaches_the_command() {
    let lab = lab();
    let job = lab.sh("trap 'stty size; exit' WINCH; echo up; while :; do sleep 0.05; done");
    for job in unfenced_then_fenced(&lab, &job) {
        let mut terminal = job.spawn_on_terminal();
        terminal.expect("up");
        terminal.resize(50, 132);
        terminal.wait().succeeds().prints("50 132");
    }
}

#[test]
fn what_the_command_leaves_unread_goes_to_the_shell_if_the_kernel_lets_it() {
    let lab = lab();
    // A kernel with no such setting always allows it.
    let setting = std::fs::read_to_string("/proc/sys/dev/tty/legacy_tiocsti");
    let can_return_input = !setting.is_ok_and(|value| value.trim() == "0");
    lab.write(
        "reader",
        "echo up; read line; echo \"heard $line\"; until test -e go; do sleep 0.05; done; rm -f go\n",
    );
    in_a_shell(&lab, |terminal, start| {
        terminal.type_line(&format!("{start} sh reader"));
        terminal.expect("up");
        terminal.type_line("first");
        terminal.expect("heard first");
        terminal.type_line("ahead=$((6 * 7))");
        terminal.expect("7))");
        lab.write("go", "");
        terminal.expect(PROMPT);
        terminal.type_line("echo \"ahead is ${ahead:-lost}\"");
        if can_return_input {
            terminal.expect("ahead is 42");
        } else {
            // Only a command with a relayed pty loses it. The shell must work in either case.
            terminal.type_line("echo $((6 * 8))");
            terminal.expect("48");
        }
    });
}

#[test]
fn ctrl_z_stops_the_job_and_fg_resumes_it() {
    let lab = lab();
    write_parrot(&lab);
    in_a_shell(&lab, |terminal, start| {
        terminal.type_line(&format!("{start} sh parrot"));
        terminal.expect("up");
        for _ in 0..2 {
            terminal.press(Terminal::CTRL_Z);
            terminal.expect("Stopped");
            terminal.expect(PROMPT);
            terminal.type_line("echo $((6 * 7)); fg");
            terminal.expect("42");
            terminal.expect("parrot");
            terminal.type_line("again");
            terminal.expect("heard again");
        }
        terminal.press(Terminal::CTRL_D);
        terminal.expect(PROMPT);
        terminal.type_line("echo status $?");
        terminal.expect("status 5");
    });
}

#[test]
fn fg_continues_the_job_once_so_that_the_next_ctrl_z_holds() {
    let lab = lab();
    lab.write(
        "counter.py",
        "import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
print('up', flush=True)
signal.sigwait([signal.SIGCONT])
again = signal.sigtimedwait([signal.SIGCONT], 0.3)
print('continued', 'twice' if again else 'once')
",
    );
    in_a_shell(&lab, |terminal, start| {
        terminal.type_line(&format!("{start} python3 counter.py"));
        terminal.expect("up");
        terminal.press(Terminal::CTRL_Z);
        terminal.expect("Stopped");
        terminal.expect(PROMPT);
        terminal.type_line("fg");
        terminal.expect("continued once");
        terminal.expect(PROMPT);
    });
}

#[test]
fn ctrl_z_also_stops_the_script_that_started_fence() {
    let lab = lab();
    write_parrot(&lab);
    in_a_shell(&lab, |terminal, start| {
        terminal.type_line(&format!("sh -c '{start} sh parrot; echo went on with $?'"));
        terminal.expect("up");
        terminal.press(Terminal::CTRL_Z);
        terminal.expect("Stopped");
        terminal.expect(PROMPT);
        // The shell waits only for the script. Until the parrot stops too, its read can take a key.
        eventually("the parrot has stopped", || {
            lab.processes().iter().any(|pid| {
                let read = |name| {
                    std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default()
                };
                read("cmdline") == "sh\0parrot\0" && read("status").contains("State:\tT")
            })
        });
        terminal.type_line("echo $((6 * 7)); fg");
        terminal.expect("42");
        terminal.expect("parrot");
        terminal.type_line("again");
        terminal.expect("heard again");
        terminal.press(Terminal::CTRL_D);
        terminal.expect("went on with 5");
    });
}

#[test]
fn a_background_job_leaves_the_terminal_to_the_shell_and_stops_when_it_reads() {
    let lab = lab();
    write_parrot(&lab);
    in_a_shell(&lab, |terminal, start| {
        terminal.type_line(&format!("{start} sh parrot &"));
        terminal.expect("Stopped");
        terminal.type_line("echo $((6 * 7)); fg");
        terminal.expect("42");
        terminal.type_line("now");
        terminal.expect("heard now");
        terminal.press(Terminal::CTRL_D);
        terminal.expect(PROMPT);
    });
}

/// If it did, it could stop again just after the user's `fg`.
#[test]
fn a_job_that_has_stopped_for_a_read_is_not_continued_until_fg() {
    let lab = lab();
    lab.write(
        "counter",
        "n=0; trap 'n=$((n + 1))' CONT; until read line; do :; done; echo \"continued $n times\"\n",
    );
    in_a_shell(&lab, |terminal, start| {
        for _ in 0..5 {
            terminal.type_line(&format!("{start} sh counter &"));
            terminal.expect("Stopped");
            terminal.type_line("echo $((6 * 7)); fg");
            terminal.expect("42");
            terminal.type_line("now");
            terminal.expect("continued 1 times");
            terminal.expect(PROMPT);
        }
    });
}

#[test]
fn fg_gives_the_keyboard_to_a_running_job_that_waits_in_select() {
    let lab = lab();
    lab.write(
        "selector",
        "echo up; touch started; until read -t 0; do sleep 0.05; done; read line; echo \"heard $line\"\n",
    );
    in_a_shell(&lab, |terminal, start| {
        terminal.type_line(&format!(
            "{start} bash selector & until rm started 2>/dev/null; do sleep 0.05; done; fg"
        ));
        terminal.expect("up\r");
        terminal.expect("bash selector");
        terminal.type_line("now");
        terminal.expect("heard now");
        terminal.expect(PROMPT);
    });
}

#[test]
fn bg_lets_a_stopped_job_finish_behind_the_shell() {
    let lab = lab();
    lab.write(
        "waiter",
        "echo up; until rm go 2>/dev/null; do sleep 0.05; done; exit 6\n",
    );
    in_a_shell(&lab, |terminal, start| {
        terminal.type_line(&format!("{start} bash waiter"));
        terminal.expect("up");
        terminal.press(Terminal::CTRL_Z);
        terminal.expect("Stopped");
        terminal.type_line("bg; touch go");
        terminal.expect("Exit 6");
    });
}

#[test]
fn a_pager_after_the_command_in_a_pipeline_can_read_the_terminal() {
    let lab = lab();
    lab.write(
        "producer",
        "echo page; until rm done 2>/dev/null; do sleep 0.05; done\n",
    );
    lab.write("pager", "read page; echo \"showing $page\"; read key </dev/tty; echo \"pressed $key\"; touch done\n");
    in_a_shell(&lab, |terminal, start| {
        terminal.type_line(&format!("{start} sh producer | sh pager"));
        terminal.expect("showing page");
        terminal.type_line("q");
        terminal.expect("pressed q");
        terminal.expect(PROMPT);
    });
}

#[test]
fn ctrl_c_also_ends_the_script_that_started_fence() {
    let lab = lab();
    let job = lab
        .sh("echo up; exec sleep 600")
        .under(r#""$@"; echo went on"#);
    for job in [
        job.clone(),
        job.fenced(""),
        job.entering(&lab.start_fence(Who::User, "")),
    ] {
        let mut terminal = job.spawn_on_terminal();
        terminal.expect("up");
        terminal.press(Terminal::CTRL_C);
        terminal.wait().dies_of(Signal::SIGINT);
    }
}

#[test]
fn an_interactive_shell_inside_the_fence_has_job_control() {
    let lab = lab();
    write_parrot(&lab);
    let bash = lab.command([
        "env",
        &format!("PS1={PROMPT}"),
        "bash",
        "--norc",
        "--noediting",
        "-i",
    ]);
    for job in unfenced_then_fenced(&lab, &bash) {
        let mut terminal = job.spawn_on_terminal();
        terminal.expect(PROMPT);
        terminal.type_line("sh parrot");
        terminal.expect("up");
        terminal.press(Terminal::CTRL_Z);
        terminal.expect("Stopped");
        terminal.type_line("fg");
        terminal.expect("parrot");
        terminal.type_line("again");
        terminal.expect("heard again");
        terminal.press(Terminal::CTRL_C);
        terminal.expect(PROMPT);
        terminal.type_line("exit 9");
        let run = terminal.wait().exits(9);
        assert!(!run.stdout.contains("no job control"), "{run}");
    }
}

#[test]
fn live_lines_stay_off_a_terminal_in_raw_mode() {
    let lab = lab();
    // The second lookup is answered only after fence has dealt with the denial in its events.
    let script = "probe resolve first.test; read go
                  stty $MODE; probe resolve second.test >/dev/null 2>&1
                  until grep -q '\"second[.]test' /run/fence/events.jsonl; do sleep 0.05; done
                  probe resolve second.test >/dev/null 2>&1; echo drawn; read go
                  stty -raw; probe resolve third.test; read go";
    for mode in ["-raw", "raw"] {
        let job = lab.sh(script).env("MODE", mode);
        let mut terminal = job.fenced("").spawn_on_terminal();
        terminal.expect("--allow first.test");
        terminal.type_line("");
        terminal.expect("drawn");
        assert!(mode != "raw" || terminal.is_raw(), "{}", terminal.job);
        terminal.type_line("");
        // Lines come in order, so one for the second name would be on the screen by now.
        terminal.expect("--allow third.test");
        let has_live_line = terminal.screen().contains("second.test");
        assert_eq!(has_live_line, mode == "-raw", "{}", terminal.job);

        terminal.type_line("");
        let run = terminal.wait().succeeds().prints("second.test");
        run.receipt().denial("second.test");
    }
}

#[test]
fn on_a_terminal_sudo_asks_for_the_password_and_the_command_keeps_that_terminal() {
    // `open-sesame`, as `openssl passwd -6 -salt fence` hashes it.
    const HASH: &str = "$6$fence$jTOevUgMnYYj/F7FMt0pUfWXLnWvjtYF.6b5dF9xAnt6AdYJrgwvhkaeFdAv4.OqASM28WbfwjQ9dZZPMjghh.";
    let lab = Lab::new();
    lab.write(
        "/etc/shadow",
        lab.read("/etc/shadow")
            .replace("bob:*", &format!("bob:{HASH}")),
    );
    lab.write("/etc/sudoers.d/bob", "bob ALL=(root) ALL\n");
    let script = r#"export OUTSIDE=$(tty); fence run -- sh -c 'test $(tty) = $OUTSIDE && echo same; read line </dev/tty; echo got $line'"#;
    let mut terminal = lab.sh(script).by(Who::NoSudo).spawn_on_terminal();
    terminal.expect("Password for bob");
    terminal.type_line("open-sesame");
    terminal.expect("same");
    terminal.type_line("this");
    terminal.wait().succeeds().prints("got this");
    assert_eq!(
        std::fs::read_dir("/var/lib")
            .unwrap()
            .flatten()
            .filter(|file| file.file_name().to_string_lossy().starts_with(".fence"))
            .count(),
        0
    );
}
