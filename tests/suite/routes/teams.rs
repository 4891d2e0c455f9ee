//! Routes in a policy that many people share.

use super::*;

#[test]
fn a_secret_of_a_file_is_skipped_if_it_is_unset_and_its_host_stays_closed() {
    let lab = Lab::new();
    let _server = Server::start(&lab);
    let other = r#"{ env: OTHER_KEY, url: "https://other.test", url_env: OTHER_URL }"#;
    lab.write(
        "team.yaml",
        format!("allow: [other.test]\nsecrets: [{other}, {SECRET}]"),
    );
    let job = with_key(
        &lab,
        r#"api -f $URL/a; test -z "$OTHER_URL$OTHER_KEY"; not curl -s https://other.test/"#,
    );
    let run = job.fenced("--policy team.yaml").run().succeeds();
    run.says("export OTHER_KEY before the run");

    let check = |host: &str| lab.fence(format!("check --policy team.yaml {host}")).run();
    check("other.test").prints("except on the ports of a route");
    check("other.test:443").prints("skipped since it is unset");

    let with_flag = job.fenced_with(["--policy", "team.yaml", "--secret", other]);
    with_flag.run().exits(125).says("OTHER_KEY is unset");
}

#[test]
fn a_locked_policy_takes_a_route_only_to_a_host_that_it_opens() {
    let lab = Lab::new();
    let server = Server::start(&lab);
    let lock = |rest: &str| lab.write("/etc/fence/policy.yaml", format!("locked: true\n{rest}"));
    let known = with_key(
        &lab,
        "KEY=$OPENAI_API_KEY; api -f $OPENAI_BASE_URL/a; not curl -s https://allowed.test/",
    )
    .env("OPENAI_API_KEY", KEY)
    .env("OPENAI_BASE_URL", "https://allowed.test/v1")
    .fenced("--secret OPENAI_API_KEY");
    let repo = git(&lab, "true").fenced_with(pushing_to("https://allowed.test/team/app"));

    lock("allow: [allowed.test]");
    known.run().succeeds();
    assert_eq!(
        server.requests()[0]["headers"]["authorization"],
        format!("Bearer {KEY}")
    );
    repo.run().succeeds();
    routed(&lab, "true").run().exits(125).says("is locked");

    for closed in [
        "allow: [other.test]",
        "allow: [allowed.test:80]",
        "allow: [allowed.test]\nrepos: [https://allowed.test/team/other]",
    ] {
        lock(closed);
        known.run().exits(125).says("is locked");
        repo.run().exits(125).says("is locked");
    }
}

#[test]
fn under_a_lock_a_route_gets_no_private_address_that_a_wildcard_would_not() {
    let lab = Lab::new();
    lab.certificate_file("forge.wild.test");
    let private = "10.9.8.7".parse().unwrap();
    lab.dns().add("forge.wild.test", [private]);
    lab.write(
        "/etc/fence/policy.yaml",
        "locked: true\nallow: ['*.wild.test']",
    );
    let url = "https://forge.wild.test/team/app";
    let run = git(&lab, &format!("not git ls-remote {url}"))
        .fenced_with(pushing_to(url))
        .run();
    assert_eq!(reasons(&run.succeeds()), ["private_address"]);
}
