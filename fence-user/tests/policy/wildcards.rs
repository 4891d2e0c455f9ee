//! Wildcards inside host names, and the flags for paths and variables.

use crate::User;

#[test]
fn an_inner_wildcard_stays_inside_its_label() {
    let rules = [
        "--allow",
        "results*.blob.example.net:443",
        "--allow",
        "API.*.example.org.",
        "--allow",
        "*.s3.*.example.com",
        "--deny",
        "*-old.blob.example.net",
    ];
    User::new().verdicts(
        &rules,
        &[
            "results7.blob.example.net:443",
            "results.blob.example.net",
            "api.eu.example.org",
            "api.eu-*.example.org",
            "a.b.s3.eu.example.com",
        ],
        &[
            "results7.blob.example.net:80",
            "results.x.blob.example.net",
            "x.results7.blob.example.net",
            "results-old.blob.example.net",
            "results*.blob.example.net:443",
            "api.a.b.example.org",
            "api.example.org",
            "*.eu.example.org",
            "s3.eu.example.com",
        ],
    );
}

#[test]
fn an_inner_wildcard_cannot_stand_for_a_registered_domain() {
    let user = User::new();
    for (rule, cause) in [
        ("example*.com", "public suffix"),
        ("*example.co.uk", "public suffix"),
        ("api.*.com", "public suffix"),
        ("example.*", "public suffix"),
        ("example.*.uk", "public suffix"),
        ("10.0.*.*", "10.0.0.0/8"),
        ("bü*.example.com", "ASCII"),
        ("a*.localhost", "needs a port"),
    ] {
        user.fence(&["check", "--allow", rule])
            .exits(125)
            .warns(cause);
    }
    user.fence(&["check", "--allow", "me-*.github.io"])
        .exits(0)
        .warns("shared hosting");
    user.fence(&["check", "--allow", "dns*.quad9.net"])
        .exits(0)
        .warns("DNS-over-HTTPS");
}

#[test]
fn an_untrusted_project_can_hide_but_only_propose_to_open() {
    let user = User::new();
    user.write(
        "fence.yaml",
        "allow: ['ci-*.a.test', 'ci-*.b.test']\nfiles: { write: ['*.log'], hide: ['*.pem', '!ca.pem'] }\nenv: { hide: ['AWS_*'] }",
    );
    let outcome = user.fence(&[
        "check",
        "--allow",
        "c*.a.test",
        "--write",
        "out",
        "--read-only",
        "docs",
        "--hide",
        "~/.aws",
        "--hide-env",
        "A,B",
    ]);
    assert_eq!(
        outcome.in_force(),
        [
            "allow c*.a.test",
            "write out",
            "read-only docs",
            "hide ~/.aws",
            "hide env A",
            "hide env B",
            "hide *.pem !ca.pem",
            "hide env AWS_*"
        ]
    );
    outcome.warns("only proposed: allow ci-*.b.test, write *.log.");
}

#[test]
fn a_variable_is_named_without_its_value() {
    let user = User::new();
    user.fence(&["check", "--hide-env", "TOKEN=hunter2"])
        .exits(125)
        .warns("only the variable's name")
        .omits("hunter2");
    user.fence(&["check", "--hide-env", "$TOKEN"])
        .exits(125)
        .warns("AWS_*");
}
