//! `fence suggest` of several runs, and `--into`.

use std::fs;

use serde_json::json;

use super::Run;
use crate::User;

#[test]
fn one_list_covers_all_the_runs_whether_they_were_allowed_or_refused() {
    let user = User::new();
    Run::on(1)
        .reaches("a.test:443", "git")
        .tries("b.test", "curl")
        .save(&user, "all/1.json");
    let audit = Run::on(2)
        .set("/mode", json!("audit"))
        .tries("b.test:8443", "npm")
        .tries("c.test", "npm");
    user.write(
        "all/2.jsonl",
        audit.reaches("a.test:443", "npm").events().concat(),
    );
    Run::on(3)
        .set("/policy/allow", json!(["not a rule!"]))
        .save(&user, "all/3.json");
    let suggested = user.types("suggest all");
    suggested
        .exits(0)
        .prints("a.test:443 # git; npm")
        .warns("run 20260103-000000-000aaaaa is left out");
    let check = user.check_file(&suggested.stdout, &[]);
    assert_eq!(
        check.in_force(),
        ["allow a.test:443", "allow b.test:8443", "allow c.test:443"]
    );
}

#[test]
fn many_names_that_differ_in_one_label_get_a_wildcard_only_as_a_comment_and_only_if_it_is_safe() {
    let user = User::new();
    let mut run = Run::on(1);
    for pattern in [
        "N.cdn.example.com",
        "api.N.example.org",
        "N.github.io",
        "N.co.uk",
        "www.N.com",
    ] {
        for label in ["a", "b", "c", "d"] {
            run = run.tries(&format!("{}:443", pattern.replace('N', label)), "curl");
        }
    }
    run.tries("a.few.example.net:443", "curl")
        .tries("b.few.example.net:443", "curl")
        .save(&user, "run.json");
    let suggested = user.types("suggest run.json");
    let wildcards = Vec::from_iter(suggested.stdout.lines().filter(|line| line.contains('*')));
    assert_eq!(
        wildcards,
        [
            r#"#   - "*.cdn.example.com:443" # for 4 names"#,
            r#"#   - "api.*.example.org:443" # for 4 names"#
        ]
    );
    assert_eq!(user.check_file(&suggested.stdout, &[]).in_force().len(), 22);
}

#[test]
fn into_adds_what_a_file_lacks_and_keeps_the_rest_as_it_was() {
    let user = User::new();
    let hosts = [
        "x.known.test:443",
        "db.known.test:443@10.0.0.5",
        "new.test:443",
        "ads.test:443",
        ":5432@192.0.2.9",
    ];
    hosts
        .iter()
        .fold(Run::on(1), |run, host| run.tries(host, "curl"))
        .save(&user, "run.json");
    let before = "# Ours.\nallow:\n  - '*.known.test'  # why\n\n# Never.\ndeny: [ads.test]\n";
    let after = "\
# Ours.
allow:
  - '*.known.test'  # why
  - db.known.test:443 # DENIED in an enforced run: db.known.test:443
  - new.test:443 # DENIED in an enforced run: new.test:443

# Never.
deny: [ads.test]
allow_addresses:
  - 192.0.2.9:5432 # DENIED in an enforced run: 192.0.2.9:5432
";
    for newline in ["\n", "\r\n"] {
        let path = user.write("fence.yaml", before.replace('\n', newline));
        let first = user.types("suggest run.json --into fence.yaml");
        first
            .exits(0)
            .prints("new.test:443 # DENIED in an enforced run; curl")
            .prints("ads.test:443: the file denies it")
            .warns("fence trust");
        user.types("suggest run.json --into fence.yaml")
            .exits(0)
            .warns("is unchanged");
        assert_eq!(
            fs::read_to_string(path).unwrap(),
            after.replace('\n', newline)
        );
    }

    user.types("suggest run.json --into fresh.yaml").exits(0);
    user.verdicts(
        &["--policy", "fresh.yaml"],
        &["new.test:443"],
        &["new.test:80"],
    );
    let broken = user.write("broken.yaml", "allow: [");
    user.types("suggest run.json --into broken.yaml")
        .exits(125)
        .warns("broken.yaml:1:");
    assert_eq!(fs::read_to_string(broken).unwrap(), "allow: [");
}

#[test]
fn into_adds_what_one_run_was_allowed_and_no_port_for_an_old_lookup() {
    let user = User::new();
    let run = Run::on(1)
        .reaches("api.test:443", "git")
        .tries("listed.test", "node");
    run.save(&user, "run.json");
    let path = user.write("list.yaml", "allow: [listed.test:443]\n");
    user.types("suggest run.json --into list.yaml").exits(0);
    assert_eq!(
        fs::read_to_string(path).unwrap(),
        "allow: [listed.test:443, api.test:443]\n"
    );
}
