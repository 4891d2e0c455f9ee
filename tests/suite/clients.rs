//! Real clients, unmodified and with no proxy variable. A clean run of each has no denial.

use std::net::IpAddr;

use fence_lab::servers::{CA_FILE, Log, Request, Response, files};
use fence_lab::*;

const LISTED: &str = "--allow allowed.test";
const HOSTS: [(&str, [IpAddr; 2]); 2] = [
    ("allowed.test", [ALLOWED, ALLOWED_V6]),
    ("other.test", [OTHER, OTHER_V6]),
];

/// `client(host)` reaches both hosts unfenced; fenced, it reaches the listed one cleanly and is refused
/// the other. `contacts` counts what the two servers have seen.
#[track_caller]
fn assert_fenced<'lab>(
    lab: &Lab,
    client: impl Fn(&str) -> Job<'lab>,
    contacts: impl Fn() -> [usize; 2],
) -> Output {
    client("other.test").run().succeeds();
    let ([listed, control], lookups) = (contacts(), lab.dns().asked("other.test"));
    assert!(control > 0);

    let refused = client("other.test").fenced(LISTED).run().fails();
    assert_eq!(refused.receipt().denial("other.test").reason, "not_listed");
    assert_eq!(lab.dns().asked("other.test"), lookups);

    let run = client("allowed.test").fenced(LISTED).run().is_clean();
    assert!(contacts()[0] > listed);
    assert_eq!(contacts()[1], control);
    run
}

/// Web servers for `allowed.test` and `other.test`, on both address families.
struct Sites([[Log<Request>; 2]; 2]);

impl Sites {
    fn serving(lab: &Lab, top: &str) -> Self {
        Self(HOSTS.map(|(name, addresses)| {
            addresses.map(|address| lab.https_with((address, 443), &[name], files(top)))
        }))
    }

    fn with_a_page(lab: &Lab) -> Self {
        lab.write("/srv/www/index.html", "a page\n");
        Self::serving(lab, "/srv/www")
    }

    fn requests(&self) -> [usize; 2] {
        self.0
            .each_ref()
            .map(|site| site.iter().map(|log| log.seen().len()).sum())
    }
}

#[test]
fn curl_works() {
    let lab = Lab::new();
    let sites = Sites::with_a_page(&lab);
    for family in ["-4", "-6", "-S"] {
        let curl = |host: &str| lab.command(["curl", "-fs", family, &format!("https://{host}/")]);
        assert_fenced(&lab, curl, || sites.requests()).prints_only("a page\n");
    }
}

#[test]
fn a_redirect_to_an_unlisted_host_is_blamed_on_the_client_that_followed_it() {
    let lab = Lab::new();
    lab.http_with((ALLOWED, 80), |_| {
        Response::redirect("http://other.test/file")
    });
    let download = lab.http((OTHER, 80));
    let words = ["curl", "-4fsL", "http://allowed.test/"];
    lab.command(words).run().succeeds();

    let run = lab
        .command(words)
        .fenced(LISTED)
        .run()
        .fails()
        .says("--allow other.test");
    assert_eq!(run.receipt().denial("other.test").command, words);
    assert_eq!(download.seen().len(), 1);
}

fn make_repository(lab: &Lab) {
    lab.sh(
        "git init -q source && cd source && echo content >file && git add file
            git -c user.name=a -c user.email=a@allowed.test commit -qm first
            git clone -q --bare . /tmp/repo.git && git -C /tmp/repo.git update-server-info",
    )
    .run()
    .succeeds();
}

#[test]
fn git_clones_over_https() {
    let lab = Lab::new();
    make_repository(&lab);
    let sites = Sites::serving(&lab, "/tmp");
    let git = |host: &str| {
        lab.sh(format!(
            "cd $(mktemp -d) && git clone -q https://{host}/repo.git && cat repo/file"
        ))
    };
    assert_fenced(&lab, git, || sites.requests()).prints_only("content\n");
}

#[test]
fn git_clones_and_pushes_over_ssh_on_ports_22_and_443() {
    for port in [22, 443] {
        let lab = Lab::new();
        make_repository(&lab);
        let servers = [ALLOWED, OTHER].map(|address| lab.ssh(address, port));
        // With this remote, the job gets the user's key.
        let remote =
            format!("git init -q; git remote add origin ssh://allowed.test:{port}/tmp/repo.git");
        lab.sh(remote).run().succeeds();
        let git = |host: &str| {
            lab.sh(format!(
                "cd $(mktemp -d) && git clone -q ssh://{host}:{port}/tmp/repo.git && cd repo &&
                 git push -q origin HEAD:refs/heads/{host} && cat file"
            ))
        };
        assert_fenced(&lab, git, || {
            servers.each_ref().map(|server| server.logins())
        })
        .prints_only("content\n");
        assert!(std::path::Path::new("/tmp/repo.git/refs/heads/allowed.test").exists());
    }
}

#[test]
fn pip_installs_a_package() {
    let lab = Lab::new();
    let wheel = "sample-1.0-py3-none-any.whl";
    lab.write("wheel/sample.py", "print('installed')\n");
    lab.write(
        "wheel/sample-1.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n",
    );
    lab.write(
        "wheel/sample-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    lab.write("wheel/sample-1.0.dist-info/RECORD", "");
    lab.write(
        "www/simple/sample/index.html",
        format!("<!DOCTYPE html><a href='/{wheel}'>{wheel}</a>"),
    );
    lab.sh(format!(
        "cd wheel && python3 -m zipfile -c ../www/{wheel} *"
    ))
    .run()
    .succeeds();
    let sites = Sites::serving(&lab, "/home/alice/project/www");

    let pip = |host: &str| {
        lab.sh(format!(
            "cd $(mktemp -d) && pip3 install -q --retries 0 --no-cache-dir --target . \
             --index-url https://{host}/simple sample && python3 sample.py"
        ))
    };
    assert_fenced(&lab, pip, || sites.requests()).prints("installed");
}

#[test]
fn npm_installs_a_package() {
    let lab = Lab::new();
    lab.write(
        "package/package.json",
        r#"{ "name": "sample", "version": "1.0.0" }"#,
    );
    lab.write("package/index.js", "console.log('installed')\n");
    lab.sh("mkdir www && tar czf www/sample.tgz package")
        .run()
        .succeeds();
    let sites = Sites::serving(&lab, "/home/alice/project/www");

    let npm = |host: &str| {
        let dist = serde_json::json!({ "tarball": format!("https://{host}/sample.tgz") });
        let version = serde_json::json!({ "name": "sample", "version": "1.0.0", "dist": dist });
        let index = serde_json::json!({ "name": "sample", "dist-tags": { "latest": "1.0.0" }, "versions": { "1.0.0": version } });
        lab.write("www/sample", index.to_string());
        lab.sh(format!(
            "cd $(mktemp -d) && npm install --no-audit --fetch-retries 0 --cache cache --prefix . \
             --registry https://{host}/ sample && node node_modules/sample"
        ))
        .env("NODE_EXTRA_CA_CERTS", CA_FILE)
    };
    assert_fenced(&lab, npm, || sites.requests()).prints("installed");
}

#[test]
fn nodes_fetch_works() {
    let lab = Lab::new();
    let sites = Sites::with_a_page(&lab);
    let node = |host: &str| {
        let script =
            format!("fetch('https://{host}/').then(reply => reply.text()).then(console.log)");
        lab.command(["node", "-e", &script])
            .env("NODE_EXTRA_CA_CERTS", CA_FILE)
    };
    assert_fenced(&lab, node, || sites.requests()).prints("a page");
}

#[test]
fn nodes_own_resolver_works() {
    let lab = Lab::new();
    let node = |host: &str| {
        lab.command([
            "node",
            "-e",
            &format!("dns.promises.resolve4('{host}').then(console.log)"),
        ])
    };
    let lookups = || ["allowed.test", "other.test"].map(|name| lab.dns().asked(name));
    assert_fenced(&lab, node, lookups).prints(&ALLOWED.to_string());
}

#[test]
fn python_works() {
    let lab = Lab::new();
    let sites = Sites::with_a_page(&lab);
    let python = |host: &str| {
        let script = format!(
            "import urllib.request as r; print(r.urlopen('https://{host}/').read().decode())"
        );
        lab.command(["python3", "-c", &script])
    };
    assert_fenced(&lab, python, || sites.requests()).prints("a page");
}

#[test]
fn java_works() {
    let lab = Lab::new();
    let sites = Sites::with_a_page(&lab);
    lab.write("Fetch.java", include_str!("programs/Fetch.java"));
    lab.sh(format!("javac Fetch.java && keytool -importcert -noprompt -keystore trust -storepass secret -file {CA_FILE}"))
        .run()
        .succeeds();
    let java = |host: &str| {
        lab.sh(format!("java -Djavax.net.ssl.trustStore=trust -Djavax.net.ssl.trustStorePassword=secret Fetch https://{host}/"))
    };
    assert_fenced(&lab, java, || sites.requests()).prints("a page");
}

#[test]
fn busybox_works() {
    let lab = Lab::new();
    let sites = Sites(HOSTS.map(|(_, addresses)| addresses.map(|address| lab.http((address, 80)))));
    let wget = |host: &str| {
        lab.sh(format!(
            "busybox nslookup {host} && busybox wget -qO- http://{host}/"
        ))
    };
    assert_fenced(&lab, wget, || sites.requests()).prints("hello from allowed.test");
}

#[test]
fn a_musl_program_works_though_it_asks_several_servers_from_one_socket() {
    let lab = Lab::new();
    lab.write(
        "/etc/resolv.conf",
        format!(
            "nameserver {RESOLVER}\nnameserver {}\nnameserver {GATEWAY_V6}\n",
            spare(54)
        ),
    );
    lab.write("lookup.c", include_str!("programs/lookup.c"));
    lab.sh("musl-gcc -static -o lookup lookup.c")
        .run()
        .succeeds();
    let servers = [[ALLOWED, ALLOWED_V6], [OTHER, OTHER_V6]]
        .map(|site| site.map(|address| lab.tcp((address, 7000))));
    let contacts = || {
        servers
            .each_ref()
            .map(|site| site.iter().map(|log| log.seen().len()).sum())
    };
    assert_fenced(
        &lab,
        |host| lab.command(["./lookup", host, "7000"]),
        contacts,
    )
    .prints_only("knock\n");
}

#[test]
fn dig_works() {
    let lab = Lab::new();
    let dig = |host: &str| lab.sh(format!("dig +short {host} | grep ."));
    let lookups = || ["allowed.test", "other.test"].map(|name| lab.dns().asked(name));
    assert_fenced(&lab, dig, lookups).prints_only(&format!("{ALLOWED}\n"));
}
