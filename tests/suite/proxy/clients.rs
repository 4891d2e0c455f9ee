//! Real clients, through fence's proxy alone and through a company's behind it.

use fence_lab::servers::{CA_FILE, Response, files};
use fence_lab::*;

use super::{Company, STRICT};

/// `client(host)` fetches from `/srv/www`, and prints `expected` for the listed host only.
#[track_caller]
fn assert_proxied<'lab>(lab: &'lab Lab, client: impl Fn(&str) -> Job<'lab>, expected: &str) {
    let serve = |address, name| {
        [
            lab.https_with((address, 443), &[name], files("/srv/www")),
            lab.http_with((address, 80), files("/srv/www")),
        ]
    };
    serve(ALLOWED, "allowed.test");
    let other = serve(OTHER, "other.test");
    let contacts = || other.each_ref().map(|log| log.seen().len());
    client("other.test").run().succeeds();
    let control = (contacts(), lab.dns().asked("other.test"));

    let company = Company::start(lab, spare(80));
    let strict = |host| client(host).fenced(STRICT);
    let chained = |host| {
        let job = client(host).fenced("--allow allowed.test");
        job.env("http_proxy", company.url())
            .env("HTTPS_PROXY", company.url())
    };
    for job in [strict("allowed.test"), chained("allowed.test")] {
        let run = job.run().is_clean().prints(expected);
        assert!(run.receipt().connections_to("allowed.test") > 0);
    }
    for job in [strict("other.test"), chained("other.test")] {
        let denial = job.run().fails().receipt().denial("other.test");
        assert_eq!((&*denial.kind, &*denial.reason), ("proxy", "not_listed"));
    }
    assert_eq!((contacts(), lab.dns().asked("other.test")), control);
    let requests = company.requests();
    assert!(!requests.is_empty());
    assert!(requests.iter().all(|line| line.contains("allowed.test")));
}

#[test]
fn curl_works_in_each_protocol() {
    for words in [
        "http://HOST/",
        "https://HOST/",
        "-x \"$socks5_proxy\" https://HOST/",
        "-x \"${ALL_PROXY:+socks5h://${ALL_PROXY#http://}}\" https://HOST/",
    ] {
        let lab = Lab::new();
        lab.write("/srv/www/index.html", "a page\n");
        let curl = |host: &str| lab.sh(format!("curl -fsS {}", words.replace("HOST", host)));
        assert_proxied(&lab, curl, "a page");
    }
}

#[test]
fn httpx_works_without_its_socks_extra() {
    let lab = Lab::new();
    lab.write("/srv/www/index.html", "a page\n");
    let get = |host: &str| {
        let script = format!(
            "import sys; sys.modules['socksio'] = None
import httpx; reply = httpx.get('http://{host}/'); reply.raise_for_status(); print(reply.text)"
        );
        lab.command(["python3", "-c", &script])
    };
    assert_proxied(&lab, get, "a page");
}

#[test]
fn git_clones() {
    let lab = Lab::new();
    lab.sh(
        "git init -q source && cd source && echo content >file && git add file
         git -c user.name=a -c user.email=a@allowed.test commit -qm first
         git clone -q --bare . /srv/www/repo.git && git -C /srv/www/repo.git update-server-info",
    )
    .by(Who::Root)
    .run()
    .succeeds();
    let git = |host: &str| {
        lab.sh(format!(
            "cd $(mktemp -d) && git clone -q https://{host}/repo.git a &&
             git clone -q http://{host}/repo.git b && cat a/file b/file"
        ))
    };
    assert_proxied(&lab, git, "content\ncontent");
}

#[test]
fn pip_installs() {
    let lab = Lab::new();
    let wheel = "sample-1.0-py3-none-any.whl";
    let info = "/srv/w/sample-1.0.dist-info";
    lab.write("/srv/w/sample.py", "print('installed')\n");
    lab.write(
        format!("{info}/METADATA"),
        "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n",
    );
    lab.write(
        format!("{info}/WHEEL"),
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    lab.write(format!("{info}/RECORD"), "");
    lab.write(
        "/srv/www/simple/sample/index.html",
        format!("<!DOCTYPE html><a href='/{wheel}'>{wheel}</a>"),
    );
    let pack = lab.sh(format!(
        "cd /srv/w && python3 -m zipfile -c ../www/{wheel} *"
    ));
    pack.by(Who::Root).run().succeeds();
    let pip = |host: &str| {
        lab.sh(format!(
            "cd $(mktemp -d) && pip3 install -q --retries 0 --no-cache-dir --target . \
             --index-url https://{host}/simple sample && python3 sample.py"
        ))
    };
    assert_proxied(&lab, pip, "installed");
}

#[test]
fn npm_installs() {
    let lab = Lab::new();
    lab.write(
        "/srv/www/package/package.json",
        r#"{ "name": "sample", "version": "1.0.0" }"#,
    );
    lab.write("/srv/www/package/index.js", "console.log('installed')\n");
    let pack = lab.sh("cd /srv/www && tar czf sample.tgz package");
    pack.by(Who::Root).run().succeeds();
    let npm = |host: &str| {
        lab.sh(format!(
            "cd $(mktemp -d) && npm install --no-audit --no-update-notifier --fetch-retries 0 \
             --cache cache --prefix . https://{host}/sample.tgz && node node_modules/sample"
        ))
        .env("NODE_EXTRA_CA_CERTS", CA_FILE)
    };
    assert_proxied(&lab, npm, "installed");
}

#[test]
fn ssh_works_through_a_proxy_command() {
    let lab = Lab::new();
    let server = lab.ssh(ALLOWED, 22);
    lab.sh("ssh -o \"ProxyCommand=socat - PROXY:127.0.0.1:%h:%p,proxyport=${HTTP_PROXY##*:}\" allowed.test echo in")
        .fenced(format!("{STRICT} --allow allowed.test:22"))
        .run()
        .is_clean()
        .prints("in");
    assert_eq!(server.logins(), 1);
}

#[test]
fn a_large_transfer_arrives_intact_and_is_credited_to_its_command() {
    let lab = Lab::new();
    let mut random = fastrand::Rng::with_seed(7);
    let upload: Vec<_> = (0..4_000_000).map(|_| random.u8(..)).collect();
    lab.write("upload", &upload);
    let echo = |request: &servers::Request| Response::ok(request.body.clone());
    lab.https_with((ALLOWED, 443), &["allowed.test"], echo);
    lab.http_with((ALLOWED, 80), echo);
    for scheme in ["http", "https"] {
        let curl = format!("curl -fs -H Expect: --data-binary @upload {scheme}://allowed.test/");
        let run = lab
            .sh(format!("{curl} | cmp - upload"))
            .fenced(STRICT)
            .run();
        let receipt = run.is_clean().receipt();
        let row = &receipt.json["allowed"][0];
        assert_eq!(
            (receipt.allowed[0].address, receipt.allowed[0].count),
            (Some(ALLOWED), 1)
        );
        assert_eq!(row["commands"][0][0], "curl");
        for field in ["bytes_sent", "bytes_received"] {
            assert!(
                (4_000_000..4_100_000).contains(&row[field].as_u64().unwrap()),
                "{row}"
            );
        }
    }
}
