//! Who can start a run in a copy, with which flags, and what a failed start leaves.

use super::*;

const WORK: &str =
    "echo job | tee src/main deps/a/1; mv deps moved; git commit -qam job; touch /tmp/file";

#[test]
fn root_and_a_named_user_get_a_copy() {
    let lab = Lab::new();
    prepare(&lab, Who::Root, PROJECT);
    strict(&lab, WORK)
        .by(Who::Root)
        .fenced(COPY)
        .run()
        .succeeds();
    let kept = strict(&lab, "cat deps/a/1; git log -1 --format=%s").by(Who::Root);
    kept.run().prints_only("1\nsecond\n");

    project(&lab);
    let before = output(&lab, FINGERPRINT);
    let job = strict(&lab, WORK).by(Who::Root);
    let job = job.in_directory("/home/alice/project");
    job.fenced(format!("{COPY} --user alice")).run().succeeds();
    assert_eq!(output(&lab, FINGERPRINT), before);
    lab.fence("diff").run().succeeds().prints("+job");
}

#[test]
fn a_nested_sandbox_and_the_tracer_work_in_a_copy() {
    let lab = Lab::new();
    project(&lab);
    let script = format!(
        "unshare -rm sh -c '! umount -l $PWD 2>/dev/null && mount --bind src out && echo job >out/main'; {WORK}"
    );
    leaving_project(&lab, "--nested", &script);
    let script = format!("{WORK}; ! touch /var/tmp/refused 2>/dev/null");
    let receipt = leaving_project(&lab, "--trace-files", &script).receipt();
    let refused = receipt.json["refused_paths"].as_array().unwrap();
    let refused = Vec::from_iter(refused.iter().map(|it| it["path"].as_str().unwrap()));
    assert_eq!(refused, ["/var/tmp/refused"]);
}

#[test]
fn a_preflight_names_the_copy_and_makes_none() {
    let lab = Lab::new();
    project(&lab);
    let preflight = lab.fence(format!("run {COPY} --hide untracked --preflight-only"));
    let run = preflight.run().succeeds();
    run.prints("copy      /home/alice/project\n")
        .prints("private   /tmp\n")
        .prints("hidden    /home/alice/project/untracked\n");
    assert_eq!(stores(&lab), "");
}

#[test]
fn the_home_is_no_project_to_copy() {
    let lab = Lab::new();
    let job = lab.sh("touch ran").in_directory("/home/alice");
    job.fenced(COPY).run().exits(125).says("is never a project");
}

#[test]
fn too_little_disk_is_an_error_before_the_job_starts() {
    let lab = Lab::new();
    project(&lab);
    let small = "cd /home/alice; mkdir -p .local/state; mount -t tmpfs -o size=8M none .local/state; chown -R alice .local";
    prepare(&lab, Who::Root, small);
    prepare(&lab, Who::User, "head -c 30M /dev/urandom >deps/a/big");
    in_copy(&lab, "test -s deps/a/big");

    prepare(&lab, Who::User, "mkdir data; mv deps/a/big data");
    let run = lab.sh("echo ran").fenced(COPY).run().exits(125);
    let run = run.prints_only("").says("too little disk space");
    run.says("its largest part is data");
    assert_eq!(stores(&lab), "");
    leaving_project(&lab, "--hide data", "true");
}

#[test]
fn a_start_that_is_killed_leaves_nothing_to_review() {
    let lab = Lab::new();
    project(&lab);
    prepare(&lab, Who::User, "mkdir many; cd many; touch $(seq 20000)");
    let job = lab.sh("read never").fenced(COPY).spawn();
    let stores_path = std::path::Path::new("/home/alice/.local/state/fence/held");
    eventually("the copy has begun", || {
        let stores = stores_path.read_dir().into_iter().flatten().flatten();
        stores
            .into_iter()
            .any(|it| it.path().join("files/home").exists())
    });
    job.signal(Signal::SIGKILL);
    job.wait();
    eventually("the run is gone", || lab.processes().is_empty());
    assert_eq!(lab.fence("diff").run().stdout, "");
    prepare(&lab, Who::User, "rm -r many");
    in_copy(&lab, "true");
    assert_eq!(stores(&lab), "");
}
