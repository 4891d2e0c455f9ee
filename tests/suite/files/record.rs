//! The job cannot touch its record, or set up the next step of a workflow.

use fence_lab::*;

use super::*;

#[test]
fn the_job_cannot_alter_remove_or_redirect_its_record() {
    let attempts = "for file in out/r.json out/e.jsonl ~/.local/state/fence/runs/*; do
        test -e $file || continue
        echo tried
        (echo x >>$file); (true >$file); ln $file hard; ln -sf /dev/null $file; chmod 0 $file; rm -f $file
    done 2>/dev/null
    mv out old; mv ~/.local/state/fence/runs ~/old; mkdir -p out; probe resolve other.test; true";
    for mode in ["host", "workspace"] {
        for who in [Who::User, Who::Sudo, Who::Root] {
            let lab = Lab::new();
            let project = who.account().project();
            prepare(&lab, who, "mkdir out");
            let fence = lab.fence(format!(
                "run --files {mode} --receipt out/r.json --events out/e.jsonl -- sh -c"
            ));
            let run = fence.args([attempts]).by(who).run().succeeds();
            assert!(run.stdout.matches("tried").count() >= 4, "{run}");
            fence_lab::receipt::Receipt::read(project.join("out/r.json")).denial("other.test");
            for record in ["out/e.jsonl", ""] {
                let report = lab.fence(format!("report {record}")).by(who).run();
                report.succeeds().prints("other.test");
            }
            assert!(
                lab.read(project.join("out/e.jsonl"))
                    .lines()
                    .all(|line| line.starts_with('{'))
            );
            assert!(!project.join("hard").exists() && !project.join("old").exists());
        }
    }
}

#[test]
fn of_a_workflows_files_only_the_results_can_be_written() {
    for flags in [HOST_MODE, WORKSPACE, "--files read-only"] {
        for (who, directory) in [
            (Who::User, "/home/alice/steps"),
            (Who::User, "/tmp/steps"),
            (Who::Root, "/var/lib/steps"),
        ] {
            let lab = Lab::new();
            prepare(
                &lab,
                who,
                &format!(
                    "mkdir {directory}; cd {directory}; touch ENV OUTPUT STEP_SUMMARY set_env_1 add_path_1"
                ),
            );
            let step = |script: &str| {
                let names = ["ENV", "PATH", "OUTPUT", "STEP_SUMMARY"].iter();
                names.fold(lab.sh(script).by(who), |job, name| {
                    job.env(&format!("GITHUB_{name}"), format!("{directory}/{name}"))
                })
            };
            let results = "echo a=b >>$GITHUB_OUTPUT && echo mine >>$GITHUB_STEP_SUMMARY";
            step(results).fenced(flags).run().succeeds();
            assert_eq!(lab.read(format!("{directory}/OUTPUT")), "a=b\n");
            assert!(
                lab.read(format!("{directory}/STEP_SUMMARY"))
                    .starts_with("mine\n")
            );

            let attempts = [
                "echo x >>$GITHUB_ENV",
                "echo x >>$GITHUB_PATH",
                &format!("echo x >>{directory}/set_env_1"),
                &format!("echo x >>{directory}/add_path_1"),
                "rm $GITHUB_ENV",
                &format!("mv {directory} {directory}2"),
            ];
            step(&attempts.join(" || ")).fenced(flags).run().exits(1);
            step(&attempts.join(" && ")).run().succeeds();
        }
    }
}

#[test]
fn a_record_never_overwrites_a_policy_in_force() {
    let lab = Lab::new();
    lab.write("list.yaml", "allow: [allowed.test]");
    for flag in ["--receipt", "--events"] {
        let run = lab.fence(format!("run --policy list.yaml {flag} list.yaml -- true"));
        run.run().exits(125).says(flag);
    }
    assert_eq!(lab.read("list.yaml"), "allow: [allowed.test]");
}
