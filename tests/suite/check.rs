//! `fence check`, inside a run and outside.

use fence_lab::*;

#[test]
fn it_answers_for_the_run_and_not_for_the_files() {
    let lab = Lab::new();
    lab.write(
        "/home/alice/.config/fence/policy.yaml",
        "allow: [other.test]",
    );
    let inside = |arguments: &str| {
        lab.fence(format!("check {arguments}"))
            .fenced("--allow allowed.test:443 --deny other.test")
            .run()
    };
    inside("allowed.test:443")
        .succeeds()
        .prints("allowed: allowed.test:443");
    inside("allowed.test:80")
        .exits(1)
        .prints("no rule lists it");
    inside("other.test").exits(1).prints("deny other.test");
    inside("").succeeds().prints("allow allowed.test:443");
    inside("--allow a.test a.test")
        .succeeds()
        .says("not for the run that it is in");
    lab.fence("check other.test").run().succeeds();
}

#[test]
fn it_follows_a_reload_and_the_search_list() {
    let lab = Lab::new();
    lab.search("corp.test", 1);
    lab.write("/home/alice/policy.yaml", "allow: []");
    let job = lab.sh("fence check db:5432; echo was $?; read go; fence check db:5432");
    let mut job = job.fenced("--policy /home/alice/policy.yaml").spawn();
    job.expect("was 1");
    lab.write("/home/alice/policy.yaml", "allow: ['db.corp.test:5432']");
    lab.fence(format!("reload --yes {}", job.receipt().run.id))
        .run()
        .succeeds();
    job.wait().succeeds().prints("allow db.corp.test:5432");
}

#[test]
fn a_path_whose_variable_is_not_set_is_not_listed_as_in_force() {
    let lab = Lab::new();
    let check = lab.fence("check --write $BUILD/out");
    check
        .env("BUILD", "/var/tmp")
        .run()
        .succeeds()
        .prints("/out");
    let run = check.run().succeeds().says("its variable is not set");
    assert!(!run.stdout.contains("/out"), "{run}");
}

#[test]
fn for_a_unit_it_advises_that_units_own_list() {
    let lab = Lab::new();
    lab.write("host.yaml", "origins: [{ unit: app, allow: [a.test] }]");
    lab.fence("check --policy host.yaml --unit app b.test:443")
        .run()
        .exits(1)
        .prints("list 'b.test:443' in its entry of `origins`");
}
