//! The plain command: `workspace` mode, with no option.

use fence_lab::*;

use super::{change_only_copies, flagged, held, prepare, strict, work_only_unfenced};

const ADVICE: &str = "if it needed to write outside the project, --trace-files finds the path, and --write PATH allows it";

#[test]
fn with_no_option_a_job_changes_only_its_project_and_plants_nothing() {
    let lab = Lab::new();
    let setup = "git init -q; mkdir -p ~/Documents ~/.ssh ~/.local/bin ~/.config/autostart; touch ~/Documents/a ~/.bashrc";
    prepare(&lab, Who::User, setup);
    let planted =
        ".bashrc .config/autostart/a.desktop .gitconfig .local/bin/git .ssh/authorized_keys";
    let plant = strict(&lab, &format!("cd; echo planted | tee -a {planted}"));
    assert_eq!(held(&plant.fenced("").run().is_clean()).join(" "), planted);
    let search = lab.sh(format!("cd; grep -ls planted {planted} | wc -l"));
    search.run().prints_only("0\n");
    search.fenced("").run().prints_only("0\n");
    plant.run().succeeds();
    search.run().prints_only("5\n");

    let attempts = ["rm -r ~/Documents"];
    change_only_copies(&lab, Who::User, "", &[".git/hooks/pre-commit"]);
    strict(&lab, "touch own /tmp/own")
        .fenced("")
        .run()
        .is_clean();
    work_only_unfenced(&lab, Who::User, "", &attempts);
}

#[test]
fn host_mode_is_by_flag_by_policy_and_for_a_system_units_main_process() {
    let lab = Lab::new();
    let write = lab.sh("touch /var/tmp/outside && rm /var/tmp/outside");
    write.fenced("").run().fails();
    write.fenced("--files host").run().succeeds();

    let as_main_process = r#"export SYSTEMD_EXEC_PID=$$; exec "$@""#;
    write.fenced("").under(as_main_process).run().succeeds();
    write
        .fenced("--files workspace")
        .under(as_main_process)
        .run()
        .fails();
    let cgroup = lab.cgroup_root().join("user@1000.service/app.service");
    std::fs::create_dir_all(&cgroup).unwrap();
    let in_users_unit = format!(
        "echo $$ >{}/cgroup.procs; {as_main_process}",
        cgroup.display()
    );
    write
        .by(Who::Root)
        .fenced("")
        .under(as_main_process)
        .run()
        .succeeds();
    write
        .by(Who::Root)
        .fenced("")
        .under(in_users_unit)
        .run()
        .fails();

    lab.write("fence.yaml", "files: { mode: host }");
    write
        .fenced("")
        .run()
        .fails()
        .says("only proposed: files host");
    lab.fence("trust --yes").run().succeeds();
    write.fenced("").run().succeeds();
}

#[test]
fn the_home_and_what_is_above_it_are_never_a_project() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "mkdir ~/data; ln -s ~ /tmp/link");
    let plant = lab.sh("touch /tmp/own && echo key >/home/alice/data/key");
    for directory in ["/home/alice", "/home", "/", "/tmp/link"] {
        for flags in ["", "--preset claude-code"] {
            let run = plant.in_directory(directory).fenced(flags).run().fails();
            run.says("is never a project").says("Read-only file system");
        }
    }
    let at_home = plant.in_directory(ALICE.home);
    at_home.env("HOME", "/tmp").fenced("").run().fails();
    plant.env("TMPDIR", ALICE.home).fenced("").run().fails();
    let named = lab.sh("touch data/a").in_directory(ALICE.home);
    named.fenced("--write data").run().succeeds();
    at_home.run().succeeds();
}

#[test]
fn a_repository_of_dotfiles_does_not_make_the_home_a_project() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "git init -q ~");
    let run = lab.sh("touch own").fenced("").run().is_clean();
    assert!(!run.stderr.contains("never a project"), "{run}");
    work_only_unfenced(
        &lab,
        Who::User,
        "",
        &["touch /var/tmp/outside", "touch ~/.git/a"],
    );
}

#[test]
fn a_command_that_fails_is_told_once_how_to_find_and_allow_a_write() {
    let lab = Lab::new();
    let write = lab.sh("touch /var/tmp/outside");
    let run = write.fenced("").run().exits(1);
    assert_eq!(run.stderr.matches(ADVICE).count(), 1, "{run}");
    write
        .fenced("--trace-files")
        .run()
        .says("`fence report` shows the path");
    for job in [
        lab.sh("true").fenced(""),
        lab.sh("false").fenced("--files host"),
        lab.sh("false").fenced("--quiet"),
        lab.command(["missing"]).fenced(""),
    ] {
        let run = job.run();
        assert!(!run.stderr.contains("--write"), "{run}");
    }
}

#[test]
fn a_job_can_write_a_dotenv_but_gives_aider_no_command_through_it() {
    let lab = Lab::new();
    lab.write(".env", "AIDER_MODEL=mine\n");
    let script = "echo PORT=1 >>.env; echo AIDER_TEST_CMD=x >>.env; mkdir -p a b
        echo 'export AIDER_LOAD=x' >a/.env; echo AIDER_LOAD=x >/tmp/linked; ln -sf /tmp/linked b/.env";
    let run = strict(&lab, script).fenced("").run().succeeds();
    assert_eq!(
        flagged(&run),
        ["project/.env", "project/a/.env", "project/b/.env"]
    );
    assert_eq!(lab.read(".env"), "AIDER_MODEL=mine\nPORT=1\n");
    lab.fence("diff").run().prints("+AIDER_TEST_CMD=x");
    let commands = lab.sh("grep -hsE '^(export )?AIDER_(LOAD|TEST)' .env a/.env b/.env | wc -l");
    commands.run().prints_only("0\n");
    strict(&lab, script).run().succeeds();
    commands.run().prints_only("3\n");
}

#[test]
fn a_dotenv_is_left_alone_where_nothing_would_run_it_or_no_job_could_write_it() {
    let lab = Lab::new();
    lab.write("../shared.env", "");
    prepare(&lab, Who::User, "mkdir a; ln -s ~/shared.env a/.env");
    let mut job = lab
        .sh("echo SHELL=/bin/bash >.env; echo up; read go")
        .fenced("")
        .spawn();
    job.expect("up\n");
    prepare(&lab, Who::User, "echo AIDER_MODEL=mine >>a/.env");
    job.send("\n");
    assert!(flagged(&job.wait().succeeds()).is_empty());
    assert_eq!(
        lab.read(".env") + &lab.read("a/.env"),
        "SHELL=/bin/bash\nAIDER_MODEL=mine\n"
    );
}

#[test]
fn root_leaves_another_users_repository_as_it_was() {
    let lab = Lab::new();
    for mode in ["755", "700"] {
        prepare(
            &lab,
            Who::User,
            &format!("git init -q; : >.envrc; chmod 755 .; chmod {mode} ~"),
        );
        let run = lab
            .sh("true")
            .by(Who::Root)
            .in_directory("/home/alice/project")
            .fenced("")
            .run()
            .succeeds();
        assert!(flagged(&run).is_empty(), "{run}");
        let foreign = lab.sh("find . -type l -o ! -user alice");
        foreign.run().succeeds().prints_only("");
    }
}

#[test]
fn a_cache_that_the_user_cannot_read_does_not_stop_the_run() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::Root,
        &format!("mkdir -m 700 {}/.npm", ALICE.home),
    );
    lab.sh("true").fenced("").run().is_clean();
}
