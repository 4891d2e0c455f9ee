//! Programs that run git in a way of their own.

use super::*;

const APP: &str = "https://allowed.test/team/app";

/// `team/app` has the files that `script` makes, and the tag `v1`.
fn forge<'lab>(lab: &'lab Lab, script: &str) -> Server<'lab> {
    let setup = format!(
        "git init -qb main /root/seed; cd /root/seed; {script}
        git add -A; git commit -qm first; git tag v1; git clone -q --bare . /root/forge/team/app.git"
    );
    git(lab, &setup).by(Who::Root).run().succeeds();
    Server::start(lab)
}

#[test]
fn pre_commit_clones_a_listed_repository() {
    let lab = Lab::new();
    let hook = "echo '[{id: greet, name: the-hook, entry: echo, language: system}]' >.pre-commit-hooks.yaml";
    let _forge = forge(&lab, hook);
    let config = format!("repos: [{{repo: '{APP}', rev: v1, hooks: [{{id: greet}}]}}]");
    lab.write(".pre-commit-config.yaml", config);
    git(&lab, "git init -q; git add -A").run().succeeds();
    let job = git(&lab, "pre-commit run --all-files").fenced_with(pushing_to(APP));
    job.run().is_clean().prints("the-hook").prints("Passed");
}

#[test]
fn cargo_fetches_a_git_dependency() {
    let lab = Lab::new();
    let package = |name: &str| {
        format!("package = {{ name = \"{name}\", version = \"1.0.0\", edition = \"2021\" }}")
    };
    let _forge = forge(
        &lab,
        &format!(
            "mkdir src; touch src/lib.rs; echo '{}' >Cargo.toml",
            package("app")
        ),
    );
    lab.write("src/lib.rs", "");
    lab.write(
        "Cargo.toml",
        format!("{}\ndependencies.app.git = \"{APP}\"", package("job")),
    );
    git(&lab, "cargo fetch")
        .fenced_with(pushing_to(APP))
        .run()
        .is_clean();
    assert!(lab.read("Cargo.lock").contains(&format!("git+{APP}#")));
}
