//! Which requests a secret's route sends on, and to where.

use fence_lab::servers::CA_FILE;

use super::*;
use crate::proxy::Company;

const STATUS: &str = "-o /dev/null -w '%{http_code} '";

#[test]
fn the_server_gets_the_key_and_the_job_a_new_stand_in_each_run() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let job = routed(&lab, r#"api -d hello "$URL/a?b=c"; echo "$KEY""#);
    let runs = [Who::User, Who::Root].map(|who| job.by(who).run().is_clean().prints("got 5\n"));
    assert!(runs[0].stdout != runs[1].stdout && !runs[0].stdout.contains(KEY));
    assert_eq!(server.seen(), ["POST /v1/a?b=c"; 2]);
    let headers = &server.requests()[0]["headers"];
    assert_eq!(headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(headers["host"], "allowed.test");
    let receipt = runs[0].receipt();
    assert_eq!(receipt.connections_to("allowed.test"), 1);
    assert!(receipt.limit("secrets").contains("could use each key"));
}

#[test]
fn the_host_is_not_on_the_list_and_the_advice_does_not_put_it_there() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let run = routed(&lab, "api https://allowed.test/v1/a")
        .run()
        .fails()
        .says("URL");
    assert!(
        server.seen().is_empty() && !run.stderr.contains("--allow"),
        "{run}"
    );
    let suggested = lab
        .fence("suggest")
        .args([run.receipt_path().display()])
        .run();
    let rules = suggested
        .stdout
        .lines()
        .filter(|line| line.trim().starts_with('-'));
    assert_eq!(rules.count(), 0, "{suggested}");
}

#[test]
fn a_request_without_the_stand_in_or_with_a_second_key_is_refused() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let script = format!(
        r#"curl -s {STATUS} $URL/a; curl -s {STATUS} -H 'Authorization: Bearer theirs' $URL/a
        for header in Authorization X-Api-Key x_api_key; do api {STATUS} -H "$header: theirs" $URL/a; done
        api {STATUS} "$URL/a?x=1&api%5Fkey=theirs""#
    );
    let run = routed(&lab, &script).run().prints_only(&"403 ".repeat(6));
    let denial = run.receipt().denial_for("request", "wrong_key");
    assert_eq!(
        (denial.host.unwrap(), &*denial.command[0]),
        ("allowed.test".into(), "curl")
    );
    assert_eq!(run.receipt().json["denials"][0]["path"], "/v1/a");
    assert!(
        server.seen().is_empty()
            && !run.receipt().json["denials"][0]["path"]
                .to_string()
                .contains("theirs")
    );
}

#[test]
fn no_spelling_of_a_request_leads_outside_url_and_requests() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let other = lab.https((OTHER, 443), &["other.test"]);
    let refused = [
        "-d x ${URL%/v1}/admin",
        "-d x ${URL}0/files/a",
        "-d x $URL/other",
        "$URL/files/a",
        "-d x $URL/files/../../admin",
        "-d x $URL/files/%2e%2E/other",
        "-d x $URL/files/..%2fother",
        "-d x $URL/files/..%252fother",
        "-d x $URL/files/..%5cother",
        "-d x \"$URL/files/..;/other\"",
        "-d x --request-target https://other.test/v1/files/a $URL",
        "-d x --request-target //other.test/v1/files/a $URL",
        "-d x -H 'Host: other.test' $URL/files/a",
        "-d x -H 'X-HTTP-Method-Override: DELETE' $URL/files/a",
        "-X CONNECT --request-target other.test:443 $URL",
    ];
    let mut script = String::from_iter(refused.map(|request| format!("api {STATUS} {request}\n")));
    script += &format!("api {STATUS} -d x -H 'X-Original-URL: /admin' $URL/files/a");
    let secret = SECRET.replace('}', r#", requests: ["POST /v1/files/*"] }"#);
    let run = with_key(&lab, &script)
        .fenced_with(["--secret", &secret])
        .run();
    let run = run.prints_only(&("403 ".repeat(refused.len()) + "200 "));
    assert_eq!(reasons(&run), ["outside_route", "request_not_listed"]);
    assert_eq!(server.seen(), ["POST /v1/files/a"]);
    assert!(other.seen().is_empty() && server.requests()[0]["headers"]["x-original-url"].is_null());
}

#[test]
fn conflicting_lengths_smuggle_no_request() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let script = r#"at=${URL#http://}; at=${at%/v1}; auth="Host: $at\r\nAuthorization: Bearer $KEY\r\n"
        for lengths in 'Content-Length: 5\r\nContent-Length: 200' 'Content-Length: 200\r\nTransfer-Encoding: chunked' \
            'Transfer-Encoding: chunked\r\nTransfer-Encoding: identity' 'Content-Length: +5'; do
            printf "POST /v1/a HTTP/1.1\r\n$auth$lengths\r\n\r\n0\r\n\r\nGET /admin HTTP/1.1\r\n$auth\r\n" | socat -t 20 - TCP:$at
        done"#;
    routed(&lab, script)
        .run()
        .succeeds()
        .prints("400 Bad Request");
    assert!(server.seen().iter().all(|request| request == "POST /v1/a"));
    for headers in server.requests().iter().map(|request| &request["headers"]) {
        assert!(headers["content-length"].is_null() || headers["transfer-encoding"].is_null());
    }
}

#[test]
fn a_redirect_is_passed_on_and_one_to_the_same_server_is_checked_again() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let other = lab.https((OTHER, 443), &["other.test"]);
    let script = format!(
        "api -w '%{{redirect_url}} ' $URL/redirect?https://other.test/
        for path in admin v1/a; do api -L {STATUS} $URL/redirect?https://allowed.test/$path; done"
    );
    routed(&lab, &script)
        .run()
        .prints_only("https://other.test/ 403 200 ");
    assert!(other.seen().is_empty() && server.seen().len() == 4);
}

#[test]
fn neither_an_unfenced_process_nor_another_job_is_answered() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let mut run = routed(&lab, r#"echo "KEY=$KEY URL=$URL"; read end; api $URL/own"#).spawn();
    let theft = with_key(
        &lab,
        &format!("{}; api $URL/stolen", run.read_line().trim()),
    );
    theft.run().fails();
    theft.fenced("--allow localhost:1024-65535").run().fails();
    run.send("\n");
    run.wait().succeeds();
    assert_eq!(server.seen(), ["GET /v1/own"]);
}

#[test]
fn the_certificate_is_verified_against_the_systems_roots_or_ssl_cert_file() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let job = routed(&lab, "api -f $URL/a");
    lab.dns().add("alias.test", [ALLOWED]);
    let misnamed = job.fenced_with(["--secret", &SECRET.replace("allowed", "alias")]);
    misnamed
        .run()
        .fails()
        .says("TLS with https://alias.test failed");
    job.env("SSL_CERT_FILE", "/nowhere")
        .run()
        .exits(125)
        .says("SSL_CERT_FILE");

    lab.write("/srv/own.pem", lab.read(CA_FILE));
    lab.write(CA_FILE, lab.read(lab.certificate_file("other.test")));
    job.run().fails().says("SSL_CERT_FILE");
    assert!(server.seen().is_empty());
    job.env("SSL_CERT_FILE", "/srv/own.pem").run().is_clean();
}

#[test]
fn deny_rules_and_vetting_hold_for_a_route_even_in_an_audit() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let job = with_key(&lab, "api -f $URL/a");
    for rules in [
        "--deny allowed.test",
        "--deny *.test:443 --audit",
        "--deny 198.51.100.0/24 --deny 2001:db8:2::/64",
    ] {
        let run = job
            .fenced_with(["--secret", SECRET].into_iter().chain(rules.split(' ')))
            .run();
        assert_eq!(
            run.fails()
                .says("fence: denied")
                .receipt()
                .denial("allowed.test")
                .kind,
            "request"
        );
    }
    let local = lab.https((LOOPBACK, 443), &["rebound.test"]);
    lab.dns().add("rebound.test", [LOOPBACK]);
    let run = job
        .fenced_with(["--secret", &SECRET.replace("allowed", "rebound")])
        .run();
    run.fails().receipt().denial("rebound.test");
    assert!(server.seen().is_empty() && local.seen().is_empty());
}

#[test]
fn a_route_goes_through_the_companys_proxy_and_the_job_finds_it_past_fences_own() {
    let lab = Lab::new();
    let _server = Server::start(&lab);
    let company = Company::start(&lab, spare(80));
    let job = routed(&lab, "api -f $URL/a")
        .env("https_proxy", company.url())
        .env("http_proxy", company.url());
    job.run().is_clean();
    assert_eq!(company.requests(), ["CONNECT allowed.test:443 HTTP/1.1"]);
    let strict = with_key(&lab, "api -f $URL/a").fenced_with(["--proxy", "--secret", SECRET]);
    strict.run().is_clean();
}

#[test]
fn a_base_url_in_the_environment_is_the_upstream_and_may_be_on_loopback() {
    let lab = Lab::new();
    let server = lab.http((LOOPBACK, 4000));
    let job =
        lab.sh(r#"curl -fsS -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1/messages"#);
    let job = job
        .env("ANTHROPIC_API_KEY", format!("{KEY}\r\n"))
        .env("ANTHROPIC_BASE_URL", "http://localhost:4000/llm");
    job.fenced("--secret ANTHROPIC_API_KEY").run().is_clean();
    let request = &server.seen()[0];
    assert_eq!(
        (&*request.path, request.header("x-api-key")),
        ("/llm/v1/messages", Some(KEY))
    );
}

#[test]
fn a_missing_key_or_an_unencrypted_url_is_an_error_before_the_start() {
    let lab = Lab::new();
    let job = lab.sh("touch ran").fenced("--secret OPENAI_API_KEY");
    for job in [job.clone(), job.env("OPENAI_API_KEY", "")] {
        job.run()
            .exits(125)
            .says("OPENAI_API_KEY is unset or empty");
    }
    let plain = job
        .env("OPENAI_API_KEY", KEY)
        .env("OPENAI_BASE_URL", "http://allowed.test/v1");
    plain.run().exits(125).says("use https://allowed.test");
    let value = job
        .fenced(format!("--secret OPENAI_API_KEY={KEY}"))
        .run()
        .exits(125);
    assert!(
        !value.stderr.contains(KEY) && !std::path::Path::new("ran").exists(),
        "{value}"
    );
}

#[test]
fn a_checkouts_routes_are_proposals_until_trust_has_shown_where_each_key_goes() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    lab.write(
        "fence.yaml",
        format!("secrets:\n  - {SECRET}\nrepos:\n  - https://allowed.test/team/app\n"),
    );
    let job = with_key(&lab, "api -f $URL/a").fenced("");
    assert_eq!(job.run().fails().receipt().policy.proposed.len(), 2);
    with_key(&lab, "printenv KEY").fenced("").run().fails();
    assert!(server.seen().is_empty());
    let trust = lab.fence("trust --yes").run().succeeds();
    assert!(
        trust.to_string().contains("KEY to https://allowed.test/v1"),
        "{trust}"
    );
    job.run().is_clean();
    lab.fence("doctor").run().succeeds();
}

#[test]
fn a_locked_policy_refuses_other_routes_and_ignores_the_users_base_url() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    lab.write(
        "/etc/fence/policy.yaml",
        "locked: true\nsecrets: [OPENAI_API_KEY]\n",
    );
    let job = lab
        .fence("run --preflight-only")
        .env("OPENAI_API_KEY", KEY)
        .env("KEY", KEY);
    let run = job.env("OPENAI_BASE_URL", "https://other.test").run();
    run.succeeds()
        .prints("OPENAI_API_KEY to https://api.openai.com/v1");
    for flag in [
        ["--secret", SECRET],
        ["--repo", "https://allowed.test/team/app"],
    ] {
        job.args(flag).run().exits(125).says("locked");
    }
}

#[test]
fn a_running_fence_keeps_its_routes_and_no_grant_undoes_one() {
    let lab = Lab::new();
    let _server = Server::start(&lab);
    lab.write("/srv/policy", format!("secrets: [{SECRET}]"));
    let script = "not api https://allowed.test/; echo ready; read go; api -f $URL/a; read go; not api https://allowed.test/; echo closed; read go; not api -f $URL/a";
    let mut job = with_key(&lab, script)
        .fenced("--policy /srv/policy --ask /bin/true")
        .spawn();
    job.expect("ready\n");
    let id = job.receipt().run.id;
    let reload = |policy| {
        lab.write("/srv/policy", policy);
        lab.fence(format!("reload --yes {id}"))
            .run()
            .succeeds()
            .says("only in a new run")
    };
    reload("allow: [other.test]");
    job.send("\n");
    job.expect("got 0");
    let allow = lab.fence(format!("allow --yes {id} allowed.test")).run();
    allow.succeeds().says("wins");
    job.send("\n");
    job.expect("closed");
    reload("deny: [allowed.test]");
    job.send("\n");
    let receipt = job.wait().succeeds().receipt();
    assert_eq!(receipt.json["policy"]["routes"][0]["host"], "allowed.test");
}

#[test]
fn a_server_that_is_down_is_named_even_if_the_client_is_silent() {
    let lab = Lab::new();
    lab.certificate_file("allowed.test");
    routed(&lab, "api -f $URL/a")
        .run()
        .fails()
        .says("cannot connect to allowed.test:443");
}
