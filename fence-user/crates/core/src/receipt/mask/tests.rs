use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::receipt::CommandLine;

/// Masks a command whose arguments are separated by `¦`.
fn masked(command: &str) -> String {
    CommandLine::whole(command.split('¦')).args().join("¦")
}

#[test]
fn only_the_secret_is_masked() {
    // The secret stands where `***` does.
    for expected in [
        "git¦clone¦https://dev:***@example.com/a.git",
        "psql¦postgres://:***@db.test:5432/app",
        "env¦HTTPS_PROXY=http://dev:***@proxy.test:3128¦make",
        "curl¦https://example.com/?page=2&access_token=***&x=1#top",
        "curl¦https://example.com/?apiKey=***",
        "curl¦https://example.com/o?X-Amz-Signature=***&X-Amz-Credential=***&sig=***",
        "curl¦https://example.com/back?code=***&key=***",
        "curl¦https://example.com/?next=%2Fa%3Ftoken%3D***",
        "curl¦-H¦Authorization: Bearer ***¦example.com",
        "curl¦-H¦authorization:***¦example.com",
        "curl¦-HAuthorization: Basic ***¦example.com",
        "curl¦--header=Proxy-Authorization: ***¦example.com",
        "curl¦-H¦X-Api-Key:***¦-H¦PRIVATE-TOKEN: ***¦-H¦apikey:***¦-H¦Cookie: ***",
        "git¦-c¦http.extraHeader=AUTHORIZATION: basic ***¦fetch",
        "curl¦-u¦dev:***¦-udev:***¦--user=dev:***¦-sSu¦dev:***¦--proxy-user¦dev:***",
        "curl¦-u¦***:¦--oauth2-bearer¦***¦-b¦***",
        "curl¦-d¦{\"user\":\"dev\",\"password\": \"***\",\"pin_token\":***}",
        "curl¦-d¦user=dev&client_secret=***&x=1",
        "tool¦--password¦***¦--token=***¦--api-key¦***¦-password¦***¦--verbose",
        "wget¦--http-password=***¦example.com",
        "mysql¦-udev¦-p***¦app",
        "/usr/bin/sshpass¦-p¦***¦ssh¦-p¦22¦example.com",
        "docker¦login¦-u¦dev¦-p¦***¦example.com",
        "redis-cli¦-a¦***¦ping",
        "openssl¦rsa¦-passin¦***",
        "env¦PGPASSWORD=***¦AWS_SECRET_ACCESS_KEY=***¦MYSQL_PWD=***¦psql",
        "java¦-Ddb.password=***¦-jar¦app.jar",
        "npm¦config¦set¦//example.com/:_authToken¦***",
        "npm¦--//example.com/:_authToken=***",
        "aws¦configure¦set¦aws_secret_access_key¦***",
        "sh¦-c¦TOKEN=*** curl -H 'Authorization: token ***' example.com",
        "sh¦-ec¦export API_KEY=\"***\"; tool --password '***' && mysql -p*** app",
        "sh¦-c¦curl -u \"dev:***\" -d \"{\\\"token\\\":\\\"***\\\"}\" example.com",
        "python3¦-c¦login(user='dev', password = '***'); run(['t', '--token', '***'])",
        "node¦-e¦fetch(u, {headers: {Authorization: 'Bearer ***'}})",
        "npm login --password *** --scope x",
        "app¦Server=db.test;Password=***;Port=1",
        "env¦http_proxy=dev:***@192.0.2.1:3128¦curl¦dev:***@example.com/a",
        "app¦dev:***@tcp(db.test:3306)/app",
        "curl¦https://hooks.slack.com/services/***",
    ] {
        assert_eq!(masked(&expected.replace("***", "s3cr3t")), expected);
    }
}

#[test]
fn secrets_with_special_characters_are_masked_whole() {
    for (expected, secret) in [
        ("curl¦https://dev:***@example.com/", "p@ss/w#rd?"),
        ("curl¦https://dev:***@example.com/", "pa/ss"),
        ("curl¦https://dev:***@example.com/", "é'ü"),
        (
            "git¦clone¦https://***@example.com/a.git",
            "0123456789abcdef",
        ),
        ("tool¦--password¦***¦x", "two words 'and' more"),
        ("tool¦--password¦***¦x", "-dashed"),
        ("tool¦--password=***¦x", "a b&c;d\"e"),
        ("curl¦-u¦dev:***", "1234"),
        ("sh¦-c¦tool --password \"***\" x", "a \\\" b"),
        (
            "curl¦-H¦Authorization: Digest ***¦x",
            "user=\"a\", response=\"b\"",
        ),
        (
            "echo¦-----BEGIN RSA PRIVATE KEY-----***-----END",
            "\nMIIB\nAQ==\n",
        ),
    ] {
        assert_eq!(masked(&expected.replace("***", secret)), expected);
    }
}

#[test]
fn well_known_tokens_are_masked_anywhere() {
    let body = "A1b2".repeat(10);
    for prefix in [
        "ghp_",
        "github_pat_",
        "glpat-",
        "sk-",
        "xoxb-",
        "AKIA",
        "npm_",
        "hf_",
        "eyJ",
    ] {
        for place in [
            "tool¦TOKEN¦x",
            "curl¦example.com/a/TOKEN/b",
            "TOKEN",
            "tool¦a%3DTOKEN",
        ] {
            let [plain, hidden] =
                [&body, "***"].map(|s| place.replace("TOKEN", &format!("{prefix}{s}")));
            assert_eq!(masked(&plain), hidden);
        }
    }
}

#[test]
fn a_truncated_secret_is_still_masked() {
    let command = CommandLine::truncated(["curl", "https://dev:s3cr"]);
    assert_eq!(command.args(), ["curl", "https://dev:***", "…"]);
}

#[test]
fn ordinary_commands_are_left_alone() {
    for command in [
        "curl¦-sS¦https://example.com:8443/a@b?page=2&q=key",
        "curl¦http://[2001:db8::1]:80/@scope/name",
        "curl¦-x¦proxy.test:3128¦http://auth:8080/token",
        "curl¦--resolve¦my-auth.test:443:192.0.2.1¦token.example.com:443",
        "git¦clone¦ssh://git@example.com:22/a.git¦git@example.com:a/b.git",
        "git¦push¦-u¦origin¦main:main",
        "ssh¦-p¦2222¦example.com",
        "npm¦install¦pad@npm:left-pad@1.3.0",
        "mkdir¦-p¦a/b",
        "docker¦run¦-u¦1000:1000¦-p¦80:80¦alpine:3@sha256:abc",
        "docker¦login¦--password-stdin¦example.com",
        "rsync¦-a¦example.com:/srv¦.",
        "tool¦--token-file¦t.txt¦--max-tokens¦100¦--no-password¦x¦--author=dev",
        "npm¦run¦token:refresh¦task-runner-for-all-the-things",
        "env¦npm_config_fetch_retry_maxtimeout_value=1¦PWD=/src¦make",
        "python3¦-u¦-c¦print('a:b')",
        "python3¦-c¦import os; get('http://example.com:80');x='a@b'",
    ] {
        assert_eq!(masked(command), command);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 2000,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_text_breaks_the_scanners_or_changes_the_number_of_arguments(
        command in r#"(¦|¦| |'|"|\\|é|:|=|@|,|%3D|://|-u|-p|-c|-H|--token|mysql|Bearer|pass|ghp_|PRIVATE KEY-----|BEGIN|abcdefghijklmnop){0,24}"#,
        cut: bool,
    ) {
        let line = if cut { CommandLine::truncated(command.split('¦')) } else { CommandLine::whole(command.split('¦')) };
let args = line.args().len();
        prop_assert_eq!(args, command.split('¦').count() + usize::from(cut));
    }
}
