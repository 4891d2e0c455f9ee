//! Policy files as people save them, and their mistakes.

use crate::User;

const CLEAN: &str =
    "allow:\n  - api.example.com:443\n  - xn--bcher-kva.example\ndeny:\n  - \"*.example.org\"\n";

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

#[test]
fn every_way_of_saving_gives_the_same_policy() {
    let user = User::new();
    let expected = [
        "allow api.example.com:443",
        "allow xn--bcher-kva.example",
        "deny *.example.org",
    ];
    let marked = format!("\u{feff}{CLEAN}");
    let json = "{\n\t\"allow\": [\"api.example.com:443\", \"b\\u00fccher.example\"],\n\t\"deny\": \"*.example.org\"\n}";
    let variants: Vec<Vec<u8>> = vec![
        CLEAN.into(),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', "  \n\n").into(),
        CLEAN.replace(' ', "\u{a0}").into(),
        CLEAN.to_uppercase().into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
        marked.into(),
        [b"# caf\xe9\n", CLEAN.as_bytes()].concat(),
        json.into(),
        format!("// hosts\n/* and\nmore */{json}").into(),
        format!("---\nversion: '1'\npresets:\nfiles:\nallow_addresses: []\nnested:\n{CLEAN}  -\n  - ''\n---\n").into(),
        CLEAN.replace("api.example.com:443", "' API.example.com.:443 '").into(),
        CLEAN.replace("api.example.com:443", "api.example.com: 443").into(),
        CLEAN.replace("api.example.com:443", "https://api.example.com/").into(),
        CLEAN.replace("api.example.com:443", "{ host: api.example.com, ports: 443 }").into(),
        CLEAN.replace("xn--bcher-kva", "Bücher").into(),
    ];
    for variant in variants {
        let outcome = user.check_file(&variant, &[]);
        assert_eq!(
            outcome.in_force(),
            expected,
            "{}",
            String::from_utf8_lossy(&variant)
        );
        assert_eq!(outcome.stderr, "");
    }
}

#[test]
fn an_empty_list_allows_nothing() {
    for content in ["allow:\n", "{}", "allow: []"] {
        User::new().check_file(content, &["example.com"]).exits(1);
    }
}

#[test]
fn a_mistake_is_told_with_its_line_and_its_fix() {
    let user = User::new();
    for (rest, fix) in [
        ("alow: [a.test]", "did you mean `allow`"),
        ("deny: [b.test]", "duplicate key `deny`"),
        ("files: { mode: worksapce }", "did you mean `workspace`"),
        ("files: { hide: ['*/../.env'] }", "without it"),
        ("files: { hide: [$UNSET/keys] }", "not set"),
        ("allow: [*.example.com]", "\"*.example.com\""),
        ("allow: *.example.com", "\"*.example.com\""),
        ("allow_addresses: [[2001:db8::1]:443]", "quotes"),
        ("allow: [https://example.com/repo]", "write `example.com`"),
        ("allow: [example.com/repo]", "write `example.com`"),
        ("allow: [example.com:65536]", "1 to 65535"),
        ("allow: [example.com:0]", "1 to 65535"),
        ("allow: [example.com:https]", "1 to 65535"),
        ("allow: [example.com:90-80]", "rising range"),
        ("allow: ['example.com:']", "1 to 65535"),
        ("allow: [{ host: example.com, ports: [] }]", "list a port"),
        (
            "allow: [{ host: example.com, port: 443 }]",
            "did you mean `ports`",
        ),
        ("allow: ['*.com']", "public suffix"),
        ("allow: ['*.CO.UK.']", "public suffix"),
        ("allow: ['*']", "--audit"),
        ("allow: ['**.example.com']", "*.example.com"),
        ("allow: [a.test b.test]", "of its own"),
        ("allow: [\"a.test\\0.b.test\"]", "not a host name"),
        ("allow: [localhost]", "localhost:PORT"),
        ("allow: [!a.test b.test]", "`deny`"),
        ("allow_addresses: [example.com]", "is a name"),
        ("allow_addresses: [10.1.2.3/8]", "10.0.0.0/8"),
        ("allow_addresses: [010.0.0.1]", "usual form"),
        ("upstream_proxy: socks5://proxy.test", "http://"),
        ("nested: maybe", "true or false"),
        ("locked: true", "managed"),
        ("version: 2", "upgrade"),
        ("\0allow: [a.test]", "NUL"),
    ] {
        let outcome = user.check_file(format!("# a policy\ndeny: [a.test]\n{rest}\n"), &[]);
        outcome.exits(125).warns("/policy:3: ").warns(fix);
    }
    user.check_file("allow:\n  - *.example.com\n", &[])
        .exits(125)
        .warns("/policy:2: ")
        .warns("\"*.example.com\"");
    user.fence(&["check", "--policy", "absent.yaml"])
        .exits(125)
        .warns("absent.yaml");
}

#[test]
fn a_file_that_would_exhaust_memory_is_refused() {
    let user = User::new();
    let of_size = |size: usize| "{}\n".to_owned() + &"#".repeat(size - 3);
    user.check_file(of_size(4 << 20), &[]).exits(0);
    user.check_file(of_size((4 << 20) + 1), &[])
        .exits(125)
        .warns("4 MiB");
    user.fence(&["check", "--policy", "/dev/zero"])
        .exits(125)
        .warns("4 MiB");
    user.check_file(format!("allow: {}", "[".repeat(100_000)), &[])
        .exits(125)
        .warns("nested");
    user.check_file("- ".repeat(100_000), &[])
        .exits(125)
        .warns("nested");
    let doubling = (1..64).map(|n| format!("k{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let bomb = format!("k0: &a0 [x]\n{}", doubling.collect::<String>());
    user.check_file(bomb, &[]).exits(125).warns("aliases");
    user.check_file("allow: &same [a.test]\ndeny: *same", &["a.test"])
        .exits(1)
        .prints("deny a.test");
}

#[test]
fn ten_thousand_rules_load() {
    let rules: String = (0..10_000)
        .map(|n| format!("  - host{n}.example.com:443\n"))
        .collect();
    let outcome = User::new().check_file(format!("allow:\n{rules}"), &["host9999.example.com:443"]);
    outcome.exits(0).prints("/policy:10001");
}

#[test]
fn messages_carry_no_escape_sequence_and_no_password() {
    let user = User::new();
    user.check_file("\"\\e[2J\\u202e\": 1", &[])
        .exits(125)
        .omits("\x1b")
        .omits("\u{202e}");
    user.check_file("files: { write: [\"\\e]0;x\\a\"] }", &[])
        .exits(0)
        .omits("\x1b");
    user.check_file("allow: ['https://me:hunter2@a.test/']", &[])
        .exits(125)
        .omits("hunter2");
    user.check_file("upstream_proxy: http://me:hunter2@proxy.test:3128", &[])
        .exits(0)
        .prints("proxy.test:3128")
        .omits("hunter2");
}

#[test]
fn an_empty_policy_file_is_refused_with_the_way_to_say_no_network() {
    let user = User::new();
    for text in ["", "\u{feff}\r\n", "# allow: [example.com]\n---\n"] {
        user.write("policy", text);
        let outcome = user.fence(&["check", "--policy", "policy"]);
        outcome.exits(125).warns("is empty").warns("allow: []");
    }
    user.write("policy", "allow: []");
    user.fence(&["check", "--policy", "policy"]).exits(0);
}
