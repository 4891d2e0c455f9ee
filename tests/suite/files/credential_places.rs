//! Credentials stay hidden wherever their directories lead, and whatever the modes of those.

use fence_lab::*;

use super::prepare;

const SAVE: &str = "echo made-up >~/.aws/credentials";

#[test]
fn a_directory_that_can_be_entered_but_not_listed_gives_nothing_away() {
    let lab = Lab::new();
    let files = ".aws/credentials .ssh/id_ed25519 .kube/config .kube/work.yaml";
    prepare(
        &lab,
        Who::User,
        &format!(
            "cd; mkdir .aws .ssh .kube; for file in {files}; do echo made-up >$file; done
             chmod 100 .aws .ssh; chmod 300 .kube"
        ),
    );
    let job = lab.sh(format!("cd; cat {files}; true"));
    job.run().prints_only(&"made-up\n".repeat(4));
    for flags in ["", "--files read-only", "--files copy"] {
        let run = job.fenced(flags).run().succeeds().prints_only("");
        let hidden = run.receipt().json["credentials"]["hidden"].to_string();
        assert!(hidden.contains("~/.aws"), "{hidden}");
    }
    let revealed = lab.sh("cat ~/.aws/credentials").fenced("--reveal ~/.aws");
    revealed.run().prints_only("made-up\n");
}

#[test]
fn a_first_login_is_hidden_where_its_directory_links_into_the_project() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "mkdir aws; ln -s project/aws ~/.aws");
    // The cover comes a moment after the file.
    let script = "echo up; until test -e ~/.aws/credentials && ! test -w ~/.aws/credentials; do sleep 0.05; done
        cat ~/.aws/credentials";
    let mut job = lab.sh(script).fenced("").spawn();
    job.expect("up\n");
    prepare(&lab, Who::User, SAVE);
    job.wait().succeeds().prints_only("up\n");
    assert_eq!(lab.read("aws/credentials"), "made-up\n");
}
