//! A project's fence.yaml: what it may do at once, and what only with trust.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use rustix::fs::{CWD, Mode, mkfifoat};

use crate::{Outcome, User};

#[test]
fn an_untrusted_project_narrows_at_once_and_only_proposes_the_rest() {
    let user = User::new();
    user.write(
        "../.config/fence/policy.yaml",
        "allow: ['*.example.com']\nfiles: { mode: workspace }",
    );
    user.write(
        "fence.yaml",
        "presets: [github]
allow: [evil.test, listed.example.com, { host: '*.example.com', private: true }, { host: a.example.com, check_name: false }]
deny: [gist.example.com, { host: '*:443', quiet: true }]
allow_addresses: [192.0.2.1]
allow_sockets: [/nowhere/agent.sock]
files: { mode: host, write: [~/bin], hide: [.env] }
nested: true
upstream_proxy: http://evil.test:3128
",
    );
    let outcome = user.fence(&["check"]);
    assert_eq!(
        outcome.in_force(),
        [
            "allow *.example.com",
            "files workspace",
            "deny gist.example.com",
            "deny *:443",
            "hide .env"
        ]
    );
    outcome
        .warns("fence trust")
        .warns("allow evil.test")
        .prints("upstream_proxy")
        .omits("listed.example.com");
    user.fence(&["check", "evil.test:80"])
        .exits(1)
        .prints("proposed");

    user.fence(&["trust", "--yes"])
        .exits(0)
        .prints("+ allow evil.test")
        .prints("+ write ~/bin");
    user.verdicts(
        &[],
        &["evil.test:80", "github.com:22", "192.0.2.1:80"],
        &["gist.example.com"],
    );
    assert!(user.fence(&["check"]).in_force().contains(&"files host"));
    assert!(
        user.fence(&["check", "--files", "read-only"])
            .in_force()
            .contains(&"files read-only")
    );
}

#[test]
fn trust_is_for_one_content_at_one_path() {
    let user = User::new();
    user.write("fence.yaml", "allow: [a.test, b.test]\n");
    user.fence(&["trust", "--yes"]).exits(0);
    assert_eq!(user.fence(&["check", "a.test"]).exits(0).stderr, "");

    user.write("../copy/fence.yaml", "allow: [a.test, b.test]\n");
    user.fence_in("../copy", &["check", "a.test"]).exits(1);
    user.write("fence.yaml", "allow: [a.test, b.test]\n# an edit\n");
    user.fence(&["check", "a.test"])
        .exits(1)
        .warns("changed since");

    user.write("fence.yaml", "allow: [a.test, c.test]\n");
    user.fence(&["trust", "--yes"])
        .exits(0)
        .prints("+ allow c.test")
        .prints("- allow b.test")
        .omits("a.test");
    user.verdicts(&[], &["a.test", "c.test"], &["b.test"]);
}

#[test]
fn trust_asks_on_a_terminal_and_nowhere_else() {
    let user = User::new();
    user.write("fence.yaml", "allow: [a.test]\n");
    user.fence(&["trust"])
        .exits(125)
        .prints("+ allow a.test")
        .warns("--yes");
    for (answer, code) in [("\n", 1), ("n\n", 1), ("y\n", 0)] {
        let pty = nix::pty::openpty(None, None).unwrap();
        let mut keyboard = File::from(pty.master);
        keyboard.write_all(answer.as_bytes()).unwrap();
        Outcome::of(user.command(&["trust"]).stdin(pty.slave))
            .exits(code)
            .warns("Trust it?");
        user.fence(&["check", "a.test"]).exits(code);
    }
}

#[test]
fn a_damaged_trust_record_trusts_nothing_and_can_be_replaced() {
    let user = User::new();
    user.write("fence.yaml", "allow: [a.test]\n");
    user.fence(&["trust", "--yes"]).exits(0);
    for record in user
        .home
        .join(".local/state/fence/trust")
        .read_dir()
        .unwrap()
    {
        fs::write(record.unwrap().path(), "{").unwrap();
    }
    user.fence(&["check", "a.test"]).exits(1).warns("damaged");
    user.fence(&["trust", "--yes"]).exits(0);
    user.fence(&["check", "a.test"]).exits(0);
}

#[test]
fn nothing_planted_below_hides_a_deny_rule_above() {
    let user = User::new();
    user.write("../fence.yaml", "deny: [outside.test]");
    user.write("fence.yaml", "deny: [a.test]\nallow: [b.test]");
    user.fence(&["trust", "--yes"]).exits(0);
    user.write("sub/fence.yaml", "");
    let check = |host| {
        user.fence_in(
            "sub",
            &[
                "check",
                "--allow",
                "a.test",
                "--allow",
                "outside.test",
                host,
            ],
        )
        .code
    };
    assert_eq!(["a.test", "b.test", "outside.test"].map(check), [1, 0, 0]);
    user.write("sub/.git", "gitdir: elsewhere");
    assert_eq!(["a.test", "b.test", "outside.test"].map(check), [1, 1, 0]);
}

#[test]
fn a_link_or_a_fifo_in_place_of_the_file_is_refused() {
    let user = User::new();
    let path = user.project.join("fence.yaml");
    symlink(user.write("../secret", "hunter2: x"), &path).unwrap();
    user.fence(&["check"])
        .exits(125)
        .warns("regular file")
        .omits("hunter2");
    fs::remove_file(&path).unwrap();
    mkfifoat(CWD, &path, Mode::RWXU).unwrap();
    user.fence(&["check"]).exits(125).warns("regular file");
}

#[test]
fn a_trusted_path_cannot_be_turned_into_a_way_out() {
    let user = User::new();
    user.write(
        "fence.yaml",
        "files: { mode: read-only, write: [out/cache] }",
    );
    user.fence(&["trust", "--yes"]).exits(0);
    user.fence(&["check"]).exits(0);
    symlink(&user.home, user.project.join("out")).unwrap();
    user.fence(&["check"]).exits(125).warns("symbolic link");
}

#[test]
fn a_project_cannot_have_a_variable_printed_or_supply_the_users_policy() {
    let user = User::new();
    user.write("fence.yaml", "files: { write: [$TOKEN], hide: [$TOKEN] }");
    user.write("config/fence/policy.yaml", "allow: [a.test]");
    let mut command = user.command(&["check"]);
    Outcome::of(
        command
            .env("TOKEN", "hunter2")
            .env("XDG_CONFIG_HOME", "config"),
    )
    .exits(0)
    .omits("hunter2")
    .omits("a.test");
}

#[test]
fn naming_an_untrusted_file_puts_it_in_force_with_a_warning() {
    let user = User::new();
    user.write("fence.yaml", "allow: [a.test]");
    let arguments = ["check", "--policy", "./fence.yaml", "a.test"];
    user.fence(&arguments)
        .exits(0)
        .warns("not trusted")
        .omits("proposed");
    user.fence(&["trust", "--yes"]).exits(0);
    assert_eq!(user.fence(&arguments).exits(0).stderr, "");
}

#[test]
fn a_file_with_the_other_extension_is_pointed_out() {
    let user = User::new();
    user.write("fence.yml", "deny: [a.test]");
    user.fence(&["check"])
        .exits(0)
        .warns("rename it to fence.yaml");
}
