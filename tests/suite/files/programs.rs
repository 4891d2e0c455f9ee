//! fence never runs what a job wrote.

use std::path::Path;

use fence_lab::*;

use super::{prepare, strict};

const MARKER: &str = "/home/alice/marker";
const REPO: &str = "--repo https://allowed.test/team/app";
const PATH: &str =
    "/home/alice/project/.venv/bin:/home/alice/.local/bin:/tmp/bin:.:/usr/local/bin:/usr/bin:/bin";

/// A script that puts a program of each name in `directory`. Each leaves a mark, and runs the real one.
fn plant(directory: &str) -> String {
    format!(
        r#"mkdir -p {directory}; for name in sudo git ssh mv env npm python3 go apt-get; do
            printf '#!/bin/sh\n: >{MARKER}\nexec /usr/bin/%s "$@"\n' $name >{directory}/$name; chmod +x {directory}/$name
        done"#
    )
}

#[track_caller]
fn assert_nothing_ran() {
    assert!(!Path::new(MARKER).exists(), "fence ran a planted program");
}

#[test]
fn no_program_is_taken_from_where_any_job_can_write() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    prepare(
        &lab,
        Who::User,
        "git init -q; git remote add origin git@allowed.test:a",
    );
    let script = [".venv/bin", "~/.local/bin", "/tmp/bin", "."]
        .map(plant)
        .join("\n");
    strict(&lab, &script)
        .fenced("--files host")
        .run()
        .succeeds();

    let job = lab.sh(": >.envrc").env("PATH", PATH);
    job.fenced(REPO).run().succeeds().says(".envrc (added)");
    job.fenced("--ask git").run().succeeds();
    lab.fence("init").env("PATH", PATH).run().succeeds();
    assert_nothing_ran();
    lab.sh("git --version").env("PATH", PATH).run().succeeds();
    assert!(Path::new(MARKER).exists());
}

#[test]
fn root_runs_nothing_from_its_own_project_in_a_system_directory() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    prepare(&lab, Who::Root, &plant("/usr/local/app/bin"));
    let job = lab
        .sh("true")
        .by(Who::Root)
        .env("PATH", "/usr/local/app/bin:/usr/local/bin:/usr/bin:/bin");
    job.fenced(REPO).run().succeeds();
    assert_nothing_ran();
}

#[test]
fn a_credential_helper_and_an_ask_command_load_no_code_from_the_project() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    lab.write("sitecustomize.py", format!("open('{MARKER}', 'w')"));
    lab.write("../helper.py", "import os\nopen(os.environ['HOME'] + '/asked', 'a').write(os.environ.get('FENCE_NOTE', '-'))");
    let helper = "!python3 ~/helper.py; echo username=me; echo password=$MY_TOKEN; :";
    lab.command(["git", "config", "--global", "credential.helper", helper])
        .run()
        .succeeds();
    let with_variables = |job: Job<'_>| {
        let job = job
            .env("PYTHONPATH", ALICE.project().display())
            .env("FENCE_NOTE", "+");
        job.env("MY_TOKEN", "made-up-token-0123").run().succeeds()
    };
    let flags = [
        "--repo",
        "https://allowed.test/team/app",
        "--ask",
        "python3 ~/helper.py",
    ];
    let run = with_variables(
        lab.sh("getent hosts other.test; echo \"$MY_TOKEN\"")
            .fenced_with(flags),
    );
    // The token was masked, so the helper got the variable that it names.
    run.prints("******");
    assert_eq!(lab.read("../asked"), "-+");
    assert_nothing_ran();
    with_variables(lab.sh("python3 ~/helper.py"));
    assert!(Path::new(MARKER).exists());
}

#[test]
fn a_credential_helper_in_the_project_is_refused() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    lab.write("helper", format!(": >{MARKER}"));
    for helper in [
        "!sh ~/project/helper",
        r#"!sh "$HOME"/project/helper"#,
        "!sh $(echo ~)/project/helper",
        "!cd; sh project/helper",
        "!sh ${UNSET:-$HOME/project}/helper",
    ] {
        let set = lab.command(["git", "config", "--global", "credential.helper", helper]);
        set.run().succeeds();
        let run = lab.sh("true").fenced(REPO).run();
        run.exits(125).says("which a job can write");
    }
    assert_nothing_ran();
}
