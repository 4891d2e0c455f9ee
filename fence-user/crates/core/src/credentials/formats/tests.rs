use super::*;
use crate::credentials::reach::tests::reach;

/// Each has a `setting`, a credential `mine` for example.com, and credentials `other` for hosts off the list.
const SAMPLES: [(Format, &str); 20] = [
    (
        Format::AgentSettings,
        r#"{ // setting
            "own": {"GITHUB_TOKEN": "other-github"},
            "env": {"OPENAI_API_KEY": "mine-openai", "OPENAI_BASE_URL": "https://example.com/v1"},
            "mcpServers": {
                "a": {"url": "https://b.test/mcp", "headers": {"Authorization": "Bearer other-header"}},
                "b": {"args": ["-e", "GITLAB_TOKEN=other-argument", "postgres://me:other@b.test/db"]}
            },
            "provider": {"groq": {"options": {"apiKey": "other-provider"}}},
        }"#,
    ),
    (
        Format::AgentSettings,
        r#"{"setting": {"serverUrl": "https://example.com/", "accessToken": "mine-token"}, "env": {"NPM_TOKEN": "other\u002descaped"}}"#,
    ),
    (
        Format::AgentSettings,
        "# setting\n[mcp_servers.a]\nurl = 'https://example.com/'\nhttp_headers = { X-Api-Key = 'mine-header' }\n[mcp_servers.b.env]\nGH_TOKEN = \"other-github\"\n",
    ),
    (
        Format::AgentSettings,
        "OWN=setting\nexport HF_TOKEN=other-models\nVAULT_TOKEN='mine-vault'\nVAULT_ADDR=example.com\n",
    ),
    (
        Format::GitConfig,
        "[http]\n\textraHeader = X-Trace: setting\n\textraHeader = Authorization: mine\n[remote \"a\"]\n\turl = https://example.com/a\n",
    ),
    (
        Format::Gradle,
        "org.gradle.jvmargs=setting\nrepoUrl=https://example.com/m\nrepoPassword = mine\n#repoPassword=other\ngpr.key=other\nsigningKey=other\\\n  other\nsystemProp.https.proxyHost=b.test\nsystemProp.https.proxyPassword: other",
    ),
    (
        Format::Bundler,
        "---\nBUNDLE_BUILD__PG: \"setting\"\nBUNDLE_EXAMPLE__COM: \"me:mine\"\nBUNDLE_A___B__TEST: \"me:other\"\n",
    ),
    (
        Format::GitConfig,
        "[user]\n\tname = setting\n[remote \"a\"]\n\turl = https://mine@example.com/a\n[url \"https://x:other@b.test/\"]\n\tinsteadOf = b:\n[http \"https://b.test/\"]\n\textraHeader = Authorization: other\n[github]\n\ttoken = other\n[sendemail]\n\tsmtpServer = b.test\n\tsmtpPass = other\n",
    ),
    (
        Format::GitCredentials,
        "https://setting:mine@example.com%3a443\nhttps://me:other@b.test\nother\n",
    ),
    (
        Format::KeyedByHost,
        r#"{"auths": {"https://example.com/v1/": {"auth": "mine"}, "b.test": {"auth": "other"}, "bare": {"auth": "other"}}, "psFormat": "setting"}"#,
    ),
    (
        Format::KeyedByHost,
        "example.com:\n  users:\n    setting: { oauth_token: mine }\nb.test:\n  oauth_token: other\n",
    ),
    (
        Format::KeyedByHost,
        "nodeLinker: setting\nnpmAuthToken: other\nnpmScopes:\n  a: { npmRegistryServer: 'https://example.com', npmAuthToken: mine }\n  b: { npmRegistryServer: 'https://b.test', npmAuthToken: other }\n",
    ),
    (
        Format::Kubeconfig,
        "current-context: setting\nclusters:\n- { name: a, cluster: { server: 'https://example.com:443' } }\n- { name: b, cluster: { server: 'https://example.com:6443' } }\ncontexts:\n- { name: setting, context: { cluster: a, user: u } }\n- { name: c, context: { cluster: b, user: v } }\nusers:\n- { name: u, user: { token: mine } }\n- { name: v, user: { token: other } }\n- { name: w, user: { token: other } }\n",
    ),
    (
        Format::Maven,
        "<settings xmlns='urn:x'><servers><server><id>a</id><password>mine</password></server><server><id>b</id><password>other</password></server><!-- <password>other</password> --></servers><proxies><proxy><host>b.test</host><password>other</password></proxy></proxies><mirrors><mirror><id>a</id><name>setting</name><url>https://example.com/m</url></mirror></mirrors></settings>",
    ),
    (
        Format::Netrc,
        "# machine example.com password other\nmachine b.test login machine password other\nmachine example.com\n  login setting\n  password \"mine too\"\ndefault login me password other\n",
    ),
    (
        Format::Npmrc,
        "fund = setting\n//example.com/npm/:_authToken = \"mine\"\n//b.test/:_authToken=other\n; //example.com/:_authToken=other\n_auth=other\n@a:registry=https://me:other@b.test/\n",
    ),
    (
        Format::Pypirc,
        "[pypi]\nusername = setting\npassword = other\n[own]\npassword: mine\nrepository: https://example.com/\n",
    ),
    (
        Format::Sections,
        "[[credential]]\nservice = \"https://b.test/\"\npassword = \"other\"\n[[credential]]\nservice = \"https://example.com/\"\nusername = \"setting\"\npassword = \"mine\"\n[pypi-token]\npypi = \"other\"\n",
    ),
    (
        Format::Sections,
        "[install.scopes]\na = { token = \"mine\", url = \"https://example.com/\" }\nb = { url = \"https://b.test/\", token = \"other\" }\n[client]\nuser=setting\npassword=other\n",
    ),
    (
        Format::Terraformrc,
        "plugin_cache_dir = \"setting\"\ncredentials \"example.com\" {\n  token = \"mine\"\n}\ncredentials \"b.test\" { token = \"other\" }\n",
    ),
];

fn sift(format: Format, bytes: &[u8], policy: &str) -> Option<Sifted> {
    let context = Context::without_files(Default::default());
    format.sift("file".as_ref(), bytes, &reach(policy), &context)
}

fn left(format: Format, text: &str, policy: &str) -> String {
    let sifted = sift(format, text.as_bytes(), policy).unwrap();
    sifted.text.unwrap_or(text.into())
}

#[test]
fn each_format_keeps_its_settings_and_the_entries_of_listed_hosts() {
    for (format, clean) in SAMPLES {
        let from_windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        for text in [clean, &from_windows] {
            let left = left(format, text, "allow: [example.com:443]");
            let is_right =
                left.contains("setting") && left.contains("mine") && !left.contains("other");
            assert!(is_right, "{format:?}: {left}");
            let again = sift(format, left.as_bytes(), "allow: [example.com:443]").unwrap();
            assert!(
                again.has_credential && again.text.is_none(),
                "{format:?}: {left}"
            );
        }
        assert!(
            !left(format, clean, "allow: []").contains("mine"),
            "{format:?}"
        );
        assert_eq!(left(format, clean, "files: { mode: host }"), clean);
    }
}

#[test]
fn an_entry_with_no_host_goes_by_the_registry_or_the_service() {
    let npmrc = "registry=https://example.com/\n_authToken=mine\n";
    assert_eq!(left(Format::Npmrc, npmrc, "allow: [example.com]"), npmrc);
    let aws = "[default]\nregion = here\nAWS_SECRET_ACCESS_KEY = mine\n";
    assert_eq!(
        left(Format::AwsConfig, aws, "allow: [sts.amazonaws.com]"),
        aws
    );
    assert_eq!(
        left(Format::AwsConfig, aws, "allow: []"),
        "[default]\nregion = here\n"
    );
    let pgpass = "localhost:5432:*:me:mine\nlocalhost:5433:*:me:other\n*:*:*:me:other\n";
    assert_eq!(
        left(Format::Pgpass, pgpass, "allow: [localhost:5432]"),
        "localhost:5432:*:me:mine\n"
    );
}

#[test]
fn a_git_header_with_no_url_needs_every_remote_in_its_file() {
    let header = "[http]\nextraHeader = Authorization: other\n";
    let remotes =
        "[remote \"a\"]\nurl = https://b.test/\n[remote \"b\"]\nurl = https://example.com/\n";
    for text in [header, &format!("{header}{remotes}")] {
        assert!(!left(Format::GitConfig, text, "allow: [example.com]").contains("other"));
    }
}

#[test]
fn a_gradle_property_keeps_its_name() {
    let text = "githubToken=mine\nstorePassword = other\nuseKey=true\n";
    assert_eq!(
        left(Format::Gradle, text, "presets: [github]"),
        "githubToken=mine\nstorePassword = \nuseKey=true\n"
    );
}

#[test]
fn an_agents_settings_keep_references_unknown_variables_and_what_is_passed() {
    let text = r#"{"env": {"GH_TOKEN": "${GITHUB_PAT}", "OWN_KEY": "0123456789", "NPM_TOKEN": "0123456789a"},
        "a": {"url": "https://b.test", "headers": {"Accept": "application/json", "Authorization": "Bearer $KEY_OF_B"}}}"#;
    assert_eq!(
        left(Format::AgentSettings, text, "env: { pass: [NPM_TOKEN] }"),
        text
    );
}

#[test]
fn a_cargo_token_goes_by_its_registrys_index() {
    let credentials = "[registry]\ntoken = 'other'\n[registries.a]\ntoken = 'mine'\n[registries]\nb = { token = 'other' }\n";
    let config =
        "[registries]\na.index = 'sparse+https://example.com/'\nb.index = 'https://b.test/'\n";
    let context = Context::without_files(Default::default());
    let reach = reach("allow: [example.com]");
    assert_eq!(
        lines::cargo(credentials, config, &mut Sieve::new(&reach, &context)),
        "[registry]\n[registries.a]\ntoken = 'mine'\n[registries]\n"
    );
}

#[test]
fn a_login_for_a_forge_serves_its_api_but_not_beside_a_route() {
    let login = "https://me:mine@github.com\n";
    assert_eq!(
        left(Format::GitCredentials, login, "allow: [api.github.com]"),
        login
    );
    let routed = "{ presets: [github], repos: [https://github.com/a/b], files: { mode: host } }";
    assert_eq!(left(Format::GitCredentials, login, routed), "");
}

#[test]
fn a_file_that_cannot_be_read_has_no_version_for_the_job() {
    assert!(sift(Format::KeyedByHost, b"{\"auths\": ", "allow: []").is_none());
    assert!(sift(Format::Maven, b"<settings>", "allow: []").is_none());
}
