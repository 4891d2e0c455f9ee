//! What rules mean, and what the shipped ones allow.

use crate::{User, repository};

#[test]
fn no_rules_means_no_network() {
    let user = User::new();
    user.verdicts(&[], &[], &["example.com", "192.0.2.1:443", "localhost:80"]);
    user.fence(&["check"]).exits(0).prints("no network");
}

#[test]
fn a_name_is_exact_and_a_wildcard_is_only_what_lies_below() {
    User::new().verdicts(
        &["--allow", "example.com", "--allow", "*.example.org:443"],
        &[
            "example.com:1",
            "EXAMPLE.com.",
            "a.example.org",
            "a.b.example.org:443",
            "*.a.example.org",
        ],
        &[
            "www.example.com",
            "badexample.com",
            "example.com:53/udp",
            "example.org",
            "aexample.org",
            "a.example.org:80",
            "a.example.org:443-444",
        ],
    );
}

#[test]
fn deny_wins_and_covers_udp() {
    User::new().verdicts(
        &[
            "--allow",
            "*.example.com",
            "--allow",
            "*.example.com/udp",
            "--deny",
            "gist.example.com",
            "--deny",
            "*:22",
            "--allow-address",
            "192.0.2.0/24",
            "--deny",
            "192.0.2.7",
        ],
        &["a.example.com:23", "a.example.com:123/udp", "192.0.2.8:80"],
        &[
            "gist.example.com:443",
            "gist.example.com:443/udp",
            "a.example.com:22",
            "192.0.2.8:22",
            "[::ffff:192.0.2.7]:80",
            "*.example.com",
        ],
    );
}

#[test]
fn only_a_narrow_rule_opens_this_host() {
    let user = User::new();
    let local = [
        "127.0.0.1:5432",
        "[::1]:5432",
        "localhost:5432",
        "db.localhost:5432",
    ];
    user.verdicts(
        &["--allow-address", "0.0.0.0/0", "--allow-address", "[::/0]"],
        &["203.0.113.9:5432"],
        &local,
    );
    user.verdicts(
        &["--allow", "localhost:5432"],
        &local,
        &["localhost:5433", "203.0.113.9:5432"],
    );
    user.verdicts(
        &["--allow-address", "127.0.0.0/8", "--deny", "localhost:22"],
        &["127.0.0.2:80"],
        &["127.0.0.2:22"],
    );
}

#[test]
fn an_address_in_allow_is_refused_in_any_spelling() {
    let user = User::new();
    for address in [
        "192.0.2.1",
        "192.0.2.1:443",
        "192.0.2.1.",
        "10.0.0.0/8",
        "127.1",
        "2130706433",
        "0x7f000001",
        "0X7F.1",
        "0177.0.0.1",
        "[::1]",
        "[::1]:443",
        "::1",
        "2001:db8::1:443",
        "[2001:db8::/32]",
        "::ffff:192.0.2.1",
        "http://192.0.2.1",
        "１２７.０.０.１",
        "*.0.2.1",
        "{ host: 192.0.2.1 }",
        "fe80::1%eth0",
    ] {
        user.fence(&["check", "--allow", address])
            .exits(125)
            .warns("--allow-address");
    }
    user.verdicts(
        &["--allow", "1.example", "--allow", "0xg"],
        &["1.example", "0xg"],
        &[],
    );
}

#[test]
fn the_verdict_names_the_rule_its_file_and_its_line() {
    let user = User::new();
    user.write(
        "../.config/fence/policy.yaml",
        "allow:\n  - '*.example.com'\ndeny:\n  - gist.example.com\n",
    );
    user.fence(&["check", "a.example.com"])
        .exits(0)
        .prints("allow *.example.com")
        .prints("fence/policy.yaml:2");
    user.fence(&["check", "gist.example.com"])
        .exits(1)
        .prints("deny gist.example.com")
        .prints("fence/policy.yaml:4");
    user.fence(&["check", "example.org:443"])
        .exits(1)
        .prints("--allow 'example.org:443'");
}

#[test]
fn rules_that_open_more_than_they_seem_to_are_warned_of() {
    let user = User::new();
    for (flag, value, warning) in [
        ("--allow", "*.github.io", "shared hosting"),
        ("--allow", "*.amazonaws.com", "shared hosting"),
        ("--allow", "*.s3.amazonaws.com", "shared hosting"),
        ("--allow", "dns.google", "DNS-over-HTTPS"),
        ("--allow", "*.quad9.net", "DNS-over-HTTPS"),
        ("--allow-address", "1.1.1.1:443", "DNS-over-HTTPS"),
        ("--allow-address", "192.0.2.3:3128", "upstream_proxy"),
        ("--allow-socket", "/nowhere/docker.sock", "a way to root"),
        ("--allow-socket", "/nowhere/1000/bus", "a way out"),
        ("--allow-socket", "$UNSET", "not set"),
    ] {
        user.fence(&["check", flag, value]).exits(0).warns(warning);
    }
    let harmless = user.fence(&[
        "check",
        "--allow",
        "me.github.io",
        "--allow",
        "*.me.github.io",
        "--allow",
        "*.test",
        "--deny",
        "*.com",
        "--allow-socket",
        "@agent",
    ]);
    assert_eq!(harmless.exits(0).stderr, "");
}

#[test]
fn every_preset_host_has_a_port_a_reason_and_a_near_miss() {
    let user = User::new();
    let listing = user.fence(&["presets"]);
    for name in [
        "github",
        "gitlab",
        "github-actions",
        "anthropic",
        "openai",
        "huggingface",
    ] {
        listing.exits(0).prints(&format!("{name} - "));
        let text = user.fence(&["presets", name]).stdout;
        assert_eq!(user.check_file(&text, &[]).exits(0).stderr, "");
        let entries: Vec<_> = text
            .lines()
            .filter_map(|line| line.strip_prefix("  - "))
            .collect();
        assert_eq!(
            user.fence(&["check", "--preset", name]).in_force().len(),
            entries.len()
        );
        for entry in entries {
            let (rule, reason) = entry.split_once(" # ").unwrap();
            let target = rule.trim_matches('"').replace('*', "any");
            let (host, port) = target.split_once(':').unwrap();
            listing.prints(reason);
            user.verdicts(
                &["--preset", name],
                &[&target],
                &[&format!("{host}:8443"), &format!("{host}.evil.test:{port}")],
            );
        }
    }
    user.fence(&["check", "--preset", "gthub"])
        .exits(125)
        .warns("did you mean `github`");
}

#[test]
fn each_agents_preset_allows_its_api_and_not_its_telemetry() {
    let user = User::new();
    #[rustfmt::skip]
    let agents = [
        ("aider", "api.openai.com", "us.i.posthog.com"),
        ("claude-code", "mcp-proxy.anthropic.com", "statsig.anthropic.com"),
        ("codex", "chatgpt.com", "ab.chatgpt.com"),
        ("copilot-cli", "api.business.githubcopilot.com", "telemetry.business.githubcopilot.com"),
        ("cursor-agent", "api2.cursor.sh", "downloads.cursor.com"),
        ("gemini-cli", "cloudcode-pa.googleapis.com", "play.googleapis.com"),
        ("opencode", "opencode.ai", "telemetry.example.com"),
    ];
    for (name, api, telemetry) in agents {
        let text = user.fence(&["presets", name]).stdout;
        assert_eq!(user.check_file(&text, &[]).exits(0).stderr, "");
        user.verdicts(
            &["--preset", name],
            &[&format!("{api}:443")],
            &[&format!("{api}:8443"), &format!("{telemetry}:443")],
        );
    }
    let listing = user.fence(&["presets"]).stdout;
    let untested = listing
        .split("\n\n")
        .filter(|text| text.contains("NOT RUN"));
    let names = untested.map(|text| text.split(' ').next().unwrap());
    assert_eq!(Vec::from_iter(names), ["cursor-agent"]);
}

#[test]
fn the_example_policies_do_what_they_say() {
    let examples = repository().join("policies/examples");
    let cases: [(&str, &[&str], &[&str]); 3] = [
        (
            "agent.yaml",
            &[
                "api.anthropic.com:443",
                "mirror.example.com:443",
                "localhost:5432",
            ],
            &[
                "git.example.com:443",
                "telemetry.example.com",
                "localhost:22",
            ],
        ),
        (
            "ci.yaml",
            &["codeload.github.com:443", "mirror.example.com:443"],
            &["mirror.example.com:80", "uploads.github.com"],
        ),
        (
            "service.yaml",
            &[
                "a.corp.example:443",
                "10.1.2.3:5432",
                "time.example.com:123/udp",
            ],
            &[
                "admin.corp.example",
                "10.1.2.4:5432",
                "time.example.com:123",
            ],
        ),
    ];
    for (name, allowed, denied) in cases {
        User::new().verdicts(
            &["--policy", examples.join(name).to_str().unwrap()],
            allowed,
            denied,
        );
    }
    // managed.yaml can only be read as the managed layer, which the unit tests do.
    assert_eq!(examples.read_dir().unwrap().count(), cases.len() + 1);
}
