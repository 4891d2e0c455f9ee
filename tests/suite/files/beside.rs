//! The user works in the home beside a job, which has a fixed listing of it.

use fence_lab::*;

use super::{prepare, strict};

#[test]
fn a_run_starts_while_files_in_the_home_come_and_go() {
    let lab = Lab::new();
    lab.write("../notes", "kept\n");
    let churn = "cd; echo up; while [ ! -e /tmp/done ]; do echo kept >new; mv new notes; done";
    let mut saves = lab.sh(churn).spawn();
    saves.expect("up\n");
    for _ in 0..20 {
        lab.sh("cat ~/notes")
            .fenced("")
            .run()
            .succeeds()
            .prints_only("kept\n");
    }
    prepare(&lab, Who::User, ": >/tmp/done");
    saves.wait().succeeds();
}

#[test]
fn a_job_writes_to_the_newest_version_of_a_file_that_a_rule_names() {
    let lab = Lab::new();
    lab.write("../log", "one\n");
    let script = "echo up; until grep -q user ~/log && echo job >>~/log; do sleep 0.01; done";
    let mut job = lab.sh(script).fenced("--write ~/log").spawn();
    job.expect("up\n");
    prepare(&lab, Who::User, "sed -i s/one/user/ ~/log");
    job.wait().succeeds();
    assert_eq!(lab.read("../log"), "user\njob\n");
}

#[test]
fn a_job_sees_the_renewed_key_of_a_service_that_it_may_reach() {
    let lab = Lab::new();
    lab.write("../.aws/credentials", "old\n");
    lab.write("../.aws/config", "[default]\n");
    let job = lab.sh("cat ~/.aws/credentials; mkdir ~/.aws/cli && echo up; read go; until grep new ~/.aws/credentials; do sleep 0.05; done");
    let mut job = job.fenced("--allow sts.amazonaws.com").spawn();
    job.expect("old\nup\n");
    prepare(&lab, Who::User, "sed -i s/old/new/ ~/.aws/credentials");
    job.send("\n");
    job.wait().succeeds().prints("new\n");
}

#[test]
fn the_home_keeps_its_modes_and_its_repository() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        "git init -q ~; mkdir -m 700 ~/.ssh; mkdir ~/notes ~/.codex",
    );
    let script =
        "git -C ~/notes rev-parse --show-toplevel; stat -c %a ~/.ssh; touch ~/.codex/log/a";
    let run = strict(&lab, script).fenced("--write ~/.codex/log").run();
    run.succeeds().prints_only("/home/alice\n700\n");
}
