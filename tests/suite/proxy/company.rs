//! Networks whose way out is a proxy.

use fence_lab::*;

use super::{Company, LOGIN, python};

const LISTED: &str = "--allow allowed.test";
const BOTH: &str = "curl -fsS http://allowed.test/ https://allowed.test/";

fn serve(lab: &Lab) -> [servers::Log<servers::Request>; 2] {
    [
        lab.http((ALLOWED, 80)),
        lab.https((ALLOWED, 443), &["allowed.test"]),
    ]
}

#[test]
fn each_scheme_goes_to_its_own_proxy_which_does_the_resolving() {
    let lab = Lab::new();
    let servers = serve(&lab);
    let [plain, tunnels] = [80, 81].map(|last| Company::start(&lab, spare(last)));
    let job = lab
        .sh(BOTH)
        .env("HTTP_PROXY", plain.url())
        .env("https_proxy", tunnels.url());
    let wire = lab.wire();
    let receipt = job.fenced(LISTED).run().is_clean().receipt();

    assert_eq!(plain.requests(), ["GET http://allowed.test/ HTTP/1.1"]);
    assert_eq!(tunnels.requests(), ["CONNECT allowed.test:443 HTTP/1.1"]);
    assert_eq!(servers[0].seen()[0].header("Proxy-Authorization"), None);
    assert_eq!(receipt.platform.dns, "upstream");
    assert!(receipt.has_limit("upstream_proxy"));
    assert_eq!(receipt.connections_to("allowed.test"), 2);
    assert!(receipt.allowed.iter().all(|row| row.address.is_none()));
    assert_eq!(wire.take_count(ALLOWED), 0);
}

#[test]
fn no_proxy_hosts_are_reached_directly_and_still_judged() {
    let lab = Lab::new();
    serve(&lab);
    let other = lab.http((OTHER, 80));
    let company = Company::start(&lab, spare(80));
    let run = lab
        .sh(format!("{BOTH} && ! curl -f http://other.test/"))
        .env("ALL_PROXY", company.url())
        .env("no_proxy", "example.com, .test")
        .fenced(LISTED)
        .run();
    run.succeeds().receipt().denial("other.test");
    assert!(company.requests().is_empty() && other.seen().is_empty());
}

#[test]
fn the_companys_proxy_is_out_of_reach_even_when_listed() {
    for address in [spare(80), LOOPBACK] {
        let lab = Lab::new();
        let company = Company::start(&lab, address);
        lab.dns().add("proxy.corp.test", [address]);
        lab.dns().add("alias.corp.test", [address]);
        let flags = format!("--allow *.corp.test --allow localhost:3128 --allow-address {address}");
        let fenced = |job: Job, no_proxy| {
            job.env("https_proxy", format!("{LOGIN}@proxy.corp.test:3128"))
                .env("NO_PROXY", no_proxy)
                .fenced(&flags)
                .run()
        };

        let direct = fenced(lab.probe(format!("tcp {}", company.at)), "").fails();
        direct.receipt().denial_for("connect", "upstream_proxy");
        let script = format!(
            "for host in 'proxy.corp.test', 'alias.corp.test', '{address}':
    print(status(f'CONNECT {{host}}:3128 HTTP/1.1\\r\\n\\r\\n'.encode()))"
        );
        for no_proxy in ["", "*"] {
            let run = fenced(python(&lab, &script), no_proxy).prints_only("403\n403\n403\n");
            let denials = run.receipt().denials;
            assert!(
                denials.iter().all(|row| row.reason == "upstream_proxy"),
                "{denials:?}"
            );
        }
        assert!(company.requests().is_empty());
    }
}

#[test]
fn what_suggest_makes_of_an_audit_never_lists_the_companys_proxy() {
    let lab = Lab::new();
    serve(&lab);
    let company = Company::start(&lab, spare(80));
    let job = lab.sh(format!(
        "curl -fsS -x {} http://allowed.test/",
        company.url()
    ));
    let audit = job
        .env("http_proxy", company.url())
        .fenced("--audit")
        .run()
        .succeeds();

    let suggest = lab.fence(format!("suggest {}", audit.receipt_path().display()));
    let policy = suggest.run().prints("would lead anywhere").stdout;
    assert!(!policy.contains("allow_addresses"), "{policy}");
}

#[test]
fn a_proxy_that_moves_is_followed_and_stays_out_of_reach() {
    let lab = Lab::new();
    serve(&lab);
    let company = Company::start(&lab, spare(81));
    lab.dns().add("proxy.test", [spare(80)]);
    let mut job = lab
        .sh(format!(
            "echo ready; read go; ! probe tcp proxy.test:3128 && {BOTH}"
        ))
        .env("all_proxy", format!("{LOGIN}@proxy.test:3128"))
        .fenced("--allow allowed.test --allow proxy.test")
        .spawn();
    job.expect("ready");
    lab.dns().remove("proxy.test");
    lab.dns().add("proxy.test", [spare(81)]);
    job.send("go\n");
    job.wait()
        .succeeds()
        .receipt()
        .denial_for("connect", "upstream_proxy");
    assert_eq!(company.requests().len(), 2);
}

#[test]
fn credentials_reach_neither_the_job_nor_the_receipt() {
    let lab = Lab::new();
    serve(&lab);
    let company = Company::start(&lab, LOOPBACK);
    let script = format!(
        "{BOTH} -v 2>&1 && env; cat /proc/*/environ /proc/*/cmdline /run/fence/*
         curl -s -X TRACE http://allowed.test/"
    );
    let mut job = lab.sh(script).fenced(LISTED);
    for name in ["http_proxy", "HTTPS_PROXY", "ftp_proxy", "npm_config_proxy"] {
        job = job.env(name, company.url());
    }
    for who in [Who::User, Who::Root] {
        let run = job
            .by(who)
            .run()
            .prints("npm_config_proxy=")
            .prints("TRACE is not");
        let all = format!("{run}{}{}", run.stdout, lab.read(run.receipt_path()));
        // The second is the login in base64.
        for secret in ["hunter2", "Y2Fyb2w6aHVudGVyMg"] {
            assert!(!all.contains(secret), "{who:?}: {all}");
        }
    }
}

#[test]
fn the_job_sees_a_policy_file_without_the_proxys_login() {
    let lab = Lab::new();
    let policy = format!("upstream_proxy: http://{LOGIN}@{}:3128\n", spare(80));
    let own = format!("{}/.config/fence/policy.yaml", ALICE.home);
    for (file, flags) in [
        ("/srv/policy.yaml", "--policy /srv/policy.yaml"),
        (&own, ""),
    ] {
        lab.write(file, &policy);
        let cat = lab.command(["cat", file]);
        cat.run().prints(LOGIN);
        let run = cat.fenced(flags).run().succeeds();
        assert!(!run.prints("upstream_proxy").stdout.contains(LOGIN));
    }

    // In force or only proposed, and without changing what git commits.
    lab.write("fence.yaml", &policy);
    let commit = "git add -A; git -c user.name=test -c user.email=test@example.com commit -qam one";
    lab.sh(format!("git init -q; {commit}")).run().succeeds();
    for flags in ["", "--policy fence.yaml"] {
        let job = lab.sh(format!("cat fence.yaml; date +%N >new; {commit}"));
        let run = job.fenced(flags).run().succeeds().prints("upstream_proxy");
        assert!(!run.stdout.contains(LOGIN), "{run}");
        lab.sh("git diff --name-only HEAD~")
            .run()
            .prints_only("new\n");
    }
}

#[test]
fn the_variables_are_set_and_can_be_restored() {
    let lab = Lab::new();
    let show = "env | grep -i '^[a-z5_]*_proxy=' | sed \"s/:${HTTP_PROXY##*:}$//\" | LC_ALL=C sort";
    lab.sh(show).fenced("").run().prints_only("");
    let http = "http://127.0.0.1";
    let socks = "socks5h://127.0.0.1";
    let local = "localhost,127.0.0.1,::1,.localhost,127.0.0.0/8,0.0.0.0";
    lab.sh(show).fenced("--proxy").run().prints_only(&format!(
        "ALL_PROXY={http}\nGIT_HTTP_PROXY={http}\nHTTPS_PROXY={http}\nHTTP_PROXY={http}\n\
         NO_PROXY={local}\nall_proxy={http}\nhttp_proxy={http}\nhttps_proxy={http}\n\
         no_proxy={local}\nsocks5_proxy={socks}\n"
    ));
    lab.sh(format!("eval \"$FENCE_ENV_RESTORE\"; {show}"))
        .env("https_proxy", "http://me:p@ss@198.51.100.80:3128")
        .env("NO_PROXY", "it's $(odd)")
        .fenced("")
        .run()
        .prints_only("NO_PROXY=it's $(odd)\nhttps_proxy=http://198.51.100.80:3128\n");
}

#[test]
fn the_policy_outranks_the_environment_which_a_locked_one_ignores() {
    let lab = Lab::new();
    serve(&lab);
    let [named, stray] = [80, 81].map(|last| Company::start(&lab, spare(last)));
    let job = lab.sh(BOTH).env("ALL_PROXY", stray.url());
    lab.write(
        "/srv/policy.yaml",
        format!("allow: [allowed.test]\nupstream_proxy: {}\n", named.url()),
    );
    let run = job.fenced("--policy /srv/policy.yaml").run().is_clean();
    assert!(!lab.read(run.receipt_path()).contains("hunter2"));

    lab.write(
        "/etc/fence/policy.yaml",
        "locked: true\nallow: [allowed.test]\n",
    );
    let run = job.fenced("").run().succeeds().says("ignoring ALL_PROXY");
    assert_eq!(run.receipt().platform.dns, "fenced");
    assert_eq!([named.requests().len(), stray.requests().len()], [2, 0]);
}

#[test]
fn no_proxy_does_not_lead_round_a_locked_upstream_proxy() {
    let lab = Lab::new();
    serve(&lab);
    let company = Company::start(&lab, spare(80));
    let job = lab.sh(BOTH).env("NO_PROXY", "*").fenced("");
    for (locked, requests) in [(false, 0), (true, 2)] {
        let policy = format!(
            "locked: {locked}\nallow: [allowed.test]\nupstream_proxy: {}\n",
            company.url()
        );
        lab.write("/etc/fence/policy.yaml", policy);
        job.run().is_clean();
        assert_eq!(company.requests().len(), requests);
    }
}

#[test]
fn listed_hosts_stay_open_directly_unless_the_proxy_is_strict() {
    let lab = Lab::new();
    let server = lab.tcp((ALLOWED, 7000));
    let probe = lab
        .probe("tcp allowed.test:7000")
        .env("https_proxy", "198.51.100.80:3128");
    probe.fenced(LISTED).run().is_clean();
    probe.fenced(super::STRICT).run().fails();
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn a_proxy_that_cannot_be_used_is_named_and_never_bypassed() {
    let lab = Lab::new();
    let servers = serve(&lab);
    let company = Company::start(&lab, spare(80));
    let curl = |url: &str| lab.sh(BOTH).env("ALL_PROXY", url).fenced(LISTED).run();

    curl("socks5://198.51.100.80")
        .exits(125)
        .says("ALL_PROXY names a socks5:// proxy");
    curl("https://198.51.100.80")
        .exits(125)
        .says("only to an http:// one");
    curl("http://gone.test:3128")
        .exits(125)
        .says("cannot resolve the upstream proxy gone.test");
    curl("198.51.100.80:1")
        .fails()
        .says("cannot reach the upstream proxy");
    curl(&company.at.to_string())
        .fails()
        .says("wants credentials");
    curl(&format!("carol:wrong@{}", company.at))
        .fails()
        .says("the upstream proxy");
    assert_eq!(servers.map(|server| server.seen().len()), [0, 0]);
}
