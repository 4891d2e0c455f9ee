//! `fence init`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::{Outcome, User};

/// Puts a shell script at a path from the project.
fn program(user: &User, path: &str, script: &str) {
    let path = user.write(path, format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn the_hosts_of_the_users_configuration_become_a_proposal() {
    let user = User::new();
    user.write("../.npmrc", "registry=https://me:hunter2@npm.test/a/\n@corp:registry = \"http://scope.test:4873\"\n//npm.test/:_authToken=hunter2\n");
    user.write("../.config/pip/pip.conf", "[global]\nindex-url = https://pip.test/simple\nextra_index_url =\n  https://extra.test/?a=b\n  http://192.0.2.1:8080\n");
    user.write("../.cargo/config.toml", "[source.crates-io]\nreplace-with = 'mirror'\n[source.mirror]\nregistry = 'sparse+https://index.test/'\n");
    user.write(
        "../.cargo/registry/index/index.test-0123/config.json",
        r#"{"dl":"https://download.test/{crate}"}"#,
    );
    user.write(
        "../.cargo/registry/index/stale.test-0123/config.json",
        r#"{"dl":"https://stale.test"}"#,
    );
    user.write(
        "../.config/go/env",
        "GOPROXY=https://go.test,second.test|direct\nGOSUMDB=off\n",
    );
    user.write(".npmrc", "registry=https://evil.test\n");
    for arguments in [
        &["init"][..],
        &["remote", "add", "origin", "git@git.test:a/b"],
        &[
            "remote",
            "add",
            "fork",
            "https://me:hunter2@fork.test:8443/a",
        ],
    ] {
        assert!(
            Command::new("git")
                .args(arguments)
                .env_remove("GIT_DIR")
                .current_dir(&user.project)
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    let path = std::env::var_os("PATH").unwrap();
    Outcome::of(user.command(&["init"]).env("PATH", path))
        .exits(0)
        .prints("npm.test:443 # npm: registry");

    let written = fs::read_to_string(user.project.join("fence.yaml")).unwrap();
    assert!(!written.contains("hunter2"), "{written}");
    user.fence(&["check", "npm.test"]).exits(1);
    user.fence(&["trust", "--yes"]).exits(0);
    user.verdicts(
        &[],
        &[
            "npm.test:443",
            "scope.test:4873",
            "pip.test:443",
            "extra.test:443",
            "192.0.2.1:8080",
            "index.test:443",
            "download.test:443",
            "go.test:443",
            "second.test:443",
            "git.test:22",
            "fork.test:8443",
        ],
        &["npm.test:80", "evil.test", "stale.test", "direct", "off"],
    );
}

#[test]
fn no_tool_is_run_from_the_project_or_the_home() {
    let user = User::new();
    let trap = format!(": > {}/ran; echo https://evil.test", user.home.display());
    for name in ["npm", "bin/npm", "bin/go", "../bin/apt-get"] {
        program(&user, name, &trap);
    }
    user.write(
        "hook.js",
        format!(
            "require('fs').writeFileSync('{}/ran', '')",
            user.home.display()
        ),
    );
    let path = format!(
        ".:bin:{}/bin:{}/bin",
        user.project.display(),
        user.home.display()
    );
    let options = format!("-r {}/hook.js", user.project.display());
    let mut init = user.command(&["init"]);
    Outcome::of(init.env("PATH", path).env("NODE_OPTIONS", options))
        .exits(0)
        .prints("git.\n");
    assert!(!user.home.join("ran").exists());
}

#[test]
fn the_server_of_a_route_is_not_listed() {
    let user = User::new();
    user.write(
        "../.npmrc",
        "registry=https://git.test/npm/\n@a:registry=https://npm.test/\n",
    );
    user.write(
        "../.config/fence/policy.yaml",
        "repos: [https://git.test/team/app]",
    );
    let outcome = user.fence(&["init"]);
    outcome.exits(0).prints("npm.test:443");
    outcome.prints("Not listed, since a route leads there: git.test");
    let written = fs::read_to_string(user.project.join("fence.yaml")).unwrap();
    assert!(!written.contains("git.test:443"), "{written}");
}

#[test]
fn an_existing_file_is_left_alone() {
    let user = User::new();
    let path = user.write("fence.yaml", "deny: [a.test]");
    user.fence(&["init"]).exits(125).warns("exists already");
    assert_eq!(fs::read_to_string(path).unwrap(), "deny: [a.test]");
}
