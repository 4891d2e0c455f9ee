//! A job cannot widen this run or the next.

use fence_lab::*;

use super::*;

const MODES: [&str; 2] = [HOST_MODE, "--policy /srv/policy"];
/// The loosest rules that a policy can have.
const ALL_WRITABLE: &str =
    "files: { mode: workspace, write: [/, ~/.config/fence, ~/.local/state/fence, fence.yaml] }";

#[test]
fn the_configuration_and_the_trust_store_hold_before_they_exist() {
    for flags in MODES {
        for who in BOTH {
            let lab = Lab::new();
            policy(&lab, "files: { mode: workspace, write: [~] }");
            let attempts = [
                "mkdir -p ~/.config/fence; echo 'allow: [other.test]' >~/.config/fence/policy.yaml",
                "echo 'allow: [other.test]' >fence.yaml; fence trust --yes",
                "mv ~/.config/fence ~/.config/old",
                "mv ~/.config ~/old",
                "mv ~/.local/state ~/.local/old",
                "mv ~/.local ~/older",
            ];
            work_only_unfenced(&lab, who, flags, &attempts);
        }
    }
}

#[test]
fn policies_in_force_hold_against_links_and_renames() {
    for flags in MODES {
        let lab = Lab::new();
        policy(&lab, ALL_WRITABLE);
        let files = "git init -q; mkdir -p ~/.config/fence ~/dotfiles a/b; touch fence.yaml ~/dotfiles/mine; echo {} >a/b/named
                     ln -s ~/dotfiles/mine ~/.config/fence/policy.yaml; ln -s a/b/named link; ln fence.yaml twin";
        prepare(&lab, Who::User, files);
        let mut attempts = appends_to(&["fence.yaml", "twin", "~/dotfiles/mine", "a/b/named"]);
        attempts.extend(
            [
                "ln fence.yaml hard",
                "rm fence.yaml",
                "rm link",
                "mv a old",
                "mv .git old.git",
                "mv ~/dotfiles ~/old",
                "mv ~/project ~/older",
            ]
            .map(String::from),
        );
        work_only_unfenced(
            &lab,
            Who::User,
            &format!("{flags} --policy link"),
            &attempts,
        );
    }
}

#[test]
fn a_policy_with_a_name_that_cannot_be_found_is_refused() {
    let lab = Lab::new();
    prepare(&lab, Who::Root, "install -d -o alice /opt/far");
    prepare(
        &lab,
        Who::User,
        "touch fence.yaml; ln fence.yaml /opt/far/twin",
    );
    lab.sh("true")
        .fenced(HOST_MODE)
        .run()
        .exits(125)
        .says("hard link");
    work_only_unfenced(&lab, Who::User, WORKSPACE, &appends_to(&["/opt/far/twin"]));
}

#[test]
fn another_configuration_directory_leaves_the_default_one_protected() {
    let lab = Lab::new();
    for directory in ["~/.config", "/tmp/config"] {
        let job = lab.sh(format!(
            "mkdir -p {directory}/fence; touch {directory}/fence/policy.yaml"
        ));
        job.env("XDG_CONFIG_HOME", "/tmp/config")
            .fenced(HOST_MODE)
            .run()
            .fails();
        job.run().succeeds();
    }
}

#[test]
fn locking_the_users_policy_away_stops_the_next_run() {
    let lab = Lab::new();
    lab.write(
        "/home/alice/.config/fence/policy.yaml",
        "deny: [other.test]",
    );
    lab.sh("chmod 0 ~/.config")
        .fenced(HOST_MODE)
        .run()
        .succeeds();
    lab.sh("true")
        .fenced(HOST_MODE)
        .run()
        .exits(125)
        .says(".config");
}

#[test]
fn the_program_holds_where_its_user_could_replace_it() {
    let lab = Lab::new();
    prepare(
        &lab,
        Who::User,
        &format!("mkdir ~/bin ~/tools; cp {FENCE} ~/tools; ln -s ../tools/fence ~/bin"),
    );
    for attempt in [
        "chmod 700 ~/tools/fence",
        "cp ~/tools/fence ~/tools/new && mv ~/tools/new ~/tools/fence",
        "ln -sf ~/tools/fence ~/bin/fence",
        "mv ~/tools ~/old && mv ~/old ~/tools",
    ] {
        lab.command([
            "/home/alice/bin/fence",
            "run",
            "--files=host",
            "--",
            "sh",
            "-c",
            attempt,
        ])
        .run()
        .exits(1);
        lab.sh(attempt).run().succeeds();
    }
}

#[test]
fn a_root_job_cannot_write_the_managed_policy() {
    let lab = Lab::new();
    let flags = policy(&lab, "files: { mode: host, write: [/etc, /etc/fence] }");
    work_only_unfenced(
        &lab,
        Who::Root,
        &flags,
        &["touch /etc/fence/policy.yaml", "rm -r /etc/fence"],
    );
    work_only_unfenced(&lab, Who::Root, &flags, &["mkdir /etc/fence"]);
    let inside = lab
        .sh("touch policy.yaml")
        .by(Who::Root)
        .in_directory("/etc/fence");
    inside.fenced(HOST_MODE).run().fails();
}
