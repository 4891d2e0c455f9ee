//! Package managers work in a workspace with no flag, and leave the user's caches as they were.

use fence_lab::servers::{CA_FILE, files};
use fence_lab::*;

use super::*;

const FLAGS: &str = "--files workspace --allow allowed.test";
/// Every file in the home but for the projects' and fence's own.
pub const HOME_FILES: &str = "cd; find . -type f ! -path './project/*' ! -path './other/*' ! -path '*/fence/*' | sort | xargs -r -d '\\n' cksum";

/// With this, the kernel refuses fence an overlay.
pub fn put_state_on_an_overlay(lab: &Lab) {
    let script = "cd /home/alice; mkdir -p .local/state /srv/o/1 /srv/o/2 /srv/o/3; chown -R alice .local /srv/o
                  mount -t overlay -o lowerdir=/srv/o/1,upperdir=/srv/o/2,workdir=/srv/o/3 none .local/state";
    prepare(lab, Who::Root, script);
}

/// `publish` fills the registry, in its directory. `build` fetches a package into an empty project.
fn builds(publish: &str, build: &str) {
    for has_overlay in [true, false] {
        let lab = Lab::new();
        if !has_overlay {
            put_state_on_an_overlay(&lab);
        }
        let registry = lab.https_with((ALLOWED, 443), &["allowed.test"], files("/tmp/www"));
        let plain = lab.http_with((ALLOWED, 80), files("/tmp/www"));
        let downloads = || {
            let paths = registry
                .seen()
                .into_iter()
                .chain(plain.seen())
                .map(|request| request.path);
            paths.filter(|path| path.contains("1.0.0")).count()
        };
        prepare(
            &lab,
            Who::User,
            &format!("mkdir /tmp/www ~/other; cd /tmp/www; {publish}"),
        );
        let job = strict(&lab, &format!("find . -mindepth 1 -delete; {build}"))
            .env("PATH", TOOLS_PATH)
            .env("SSL_CERT_FILE", CA_FILE)
            .env("NODE_EXTRA_CA_CERTS", CA_FILE);
        let home = || lab.sh(HOME_FILES).run().stdout;

        let before = home();
        job.fenced(FLAGS).run().is_clean().prints("installed");
        let first = downloads();
        assert!(first > 0 && home() == before);
        job.fenced(FLAGS).run().is_clean().prints("installed");
        assert_eq!(downloads(), first, "the project's cache was not kept");

        job.run().succeeds();
        let warm = downloads();
        let before = home();
        assert!(warm > first, "the job's cache reached the user");
        job.in_directory("/home/alice/other")
            .fenced(FLAGS)
            .run()
            .is_clean()
            .prints("installed");
        assert_eq!((downloads() == warm, home()), (has_overlay, before));
    }
}

pub const NPM_PACKAGE: &str = r#"mkdir package; echo '{"name":"sample","version":"1.0.0"}' >package/package.json
    echo 'console.log("installed")' >package/index.js; tar czf sample-1.0.0.tgz package
    sum=$(cat *.tgz | node -p 'crypto.createHash("sha512").update(fs.readFileSync(0)).digest("base64")')
    echo '{"name":"sample","dist-tags":{"latest":"1.0.0"},"time":{"1.0.0":"2020-01-01T00:00:00Z"},"versions":{"1.0.0":{"name":"sample","version":"1.0.0",
        "dist":{"tarball":"https://allowed.test/sample-1.0.0.tgz","integrity":"sha512-'$sum'"}}}}' >sample
    printf 'registry=https://allowed.test/\naudit=false\n' >~/.npmrc"#;

const WHEEL: &str = r#"info=sample-1.0.0.dist-info; mkdir -p $info simple/sample; echo 'print("installed")' >sample.py
    printf 'Metadata-Version: 2.1\nName: sample\nVersion: 1.0.0\n' >$info/METADATA; touch $info/RECORD
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$info/WHEEL
    wheel=sample-1.0.0-py3-none-any.whl; python3 -m zipfile -c $wheel sample.py $info
    echo "<!DOCTYPE html><a href='/$wheel'>$wheel</a>" >simple/sample/index.html"#;

#[test]
fn npm() {
    builds(
        NPM_PACKAGE,
        "echo {} >package.json; npm install sample; node node_modules/sample",
    );
}

#[test]
fn pip() {
    let install = "python3 -m pip install --disable-pip-version-check --index-url https://allowed.test/simple --target lib sample";
    builds(WHEEL, &format!("{install}; python3 lib/sample.py"));
}

#[test]
fn cargo() {
    let publish = r#"mkdir -p sample-1.0.0/src sa/mp ~/.cargo; echo 'pub const TEXT: &str = "installed";' >sample-1.0.0/src/lib.rs
        printf '[package]\nname = "sample"\nversion = "1.0.0"\n' >sample-1.0.0/Cargo.toml; tar czf sample-1.0.0.crate sample-1.0.0
        echo '{"dl":"https://allowed.test/{crate}-{version}.crate"}' >config.json
        echo '{"name":"sample","vers":"1.0.0","deps":[],"features":{},"cksum":"'$(sha256sum *.crate | cut -c-64)'"}' >sa/mp/sample
        printf '[source.crates-io]\nreplace-with = "lab"\n[source.lab]\nregistry = "sparse+https://allowed.test/"\n' >~/.cargo/config.toml"#;
    let build = r#"cargo init -q --vcs none --name app; echo 'sample = "1"' >>Cargo.toml
        echo 'fn main() { println!("{}", sample::TEXT) }' >src/main.rs; cargo run -q"#;
    builds(publish, build);
}

#[test]
fn go() {
    let publish = r#"module=example.com/sample; mkdir -p $module/@v $module@v1.0.0; echo "module $module" >$module/@v/v1.0.0.mod
        printf 'package sample\nconst Text = "installed"\n' >$module@v1.0.0/a.go; echo '{"Version":"v1.0.0"}' >$module/@v/v1.0.0.info
        python3 -c "import zipfile; z = zipfile.ZipFile('$module/@v/v1.0.0.zip', 'w'); z.write('$module@v1.0.0/a.go'); z.close()"
        go env -w GOPROXY=https://allowed.test GOSUMDB=off GOFLAGS=-mod=mod"#;
    let build = r#"printf 'module app\nrequire example.com/sample v1.0.0\n' >go.mod
        printf 'package main\nimport "example.com/sample"\nfunc main() { println(sample.Text) }\n' >a.go; go install; ~/go/bin/app 2>&1"#;
    builds(publish, build);
}

#[test]
fn maven() {
    let parent = "<groupId>test</groupId><artifactId>sample</artifactId><version>1.0.0</version>";
    let start = "<project><modelVersion>4.0.0</modelVersion>";
    let publish = format!(
        "mkdir -p test/sample/1.0.0 ~/.m2; echo '{start}{parent}<packaging>pom</packaging></project>' >test/sample/1.0.0/sample-1.0.0.pom
         echo '<settings><mirrors><mirror><id>lab</id><mirrorOf>central</mirrorOf><url>http://allowed.test/</url></mirror></mirrors></settings>' >~/.m2/settings.xml"
    );
    let build = format!(
        "echo '{start}<parent>{parent}</parent><artifactId>app</artifactId></project>' >pom.xml; mvn -q -B validate; echo installed"
    );
    builds(&publish, &build);
}

#[test]
fn a_job_changes_only_its_own_projects_version_and_rules_still_hold() {
    for who in BOTH {
        let lab = Lab::new();
        prepare(
            &lab,
            who,
            "mkdir -p ~/other ~/.cargo/bin ~/.cache/pip; cd ~/.cargo; echo mine | tee bin/tool config.toml >credentials.toml",
        );
        let job = |script| strict(&lab, script).by(who);
        job("echo planted >~/.cargo/bin/tool")
            .fenced(WORKSPACE)
            .run()
            .is_clean();
        let read = job("cat ~/.cargo/bin/tool");
        read.fenced(WORKSPACE).run().prints_only("planted\n");
        read.run().prints_only("mine\n");
        read.in_directory(format!("{}/other", who.account().home))
            .fenced(WORKSPACE)
            .run()
            .prints_only("mine\n");

        let flags = "--files workspace --hide ~/.cargo/credentials.toml --read-only ~/.cargo/config.toml --write ~/.cache/pip";
        job("touch ~/.cache/pip/real ~/.cache/own")
            .fenced(flags)
            .run()
            .is_clean();
        job("ls ~/.cache ~/.cache/pip | xargs")
            .run()
            .prints("pip")
            .prints("real");
        job("test ! -e ~/.cache/own").run().succeeds();
        work_only_unfenced(
            &lab,
            who,
            flags,
            &[
                "grep -r mine ~/.cargo/cred* ~/.local/state/fence/projects -q",
                "echo >>~/.cargo/config.toml",
            ],
        );
    }
}

#[test]
fn runs_that_overlap_both_get_a_cache() {
    let lab = Lab::new();
    let job = strict(
        &lab,
        "mkdir -p ~/.cache/pip; echo $$ >~/.cache/pip/x; echo up; read go; test $(cat ~/.cache/pip/x) = $$",
    );
    let start = |_| {
        let mut running = job.fenced(WORKSPACE).spawn();
        running.expect("up");
        running
    };
    for mut running in [1, 2].map(start) {
        running.send("\n");
        running.wait().is_clean();
    }
}

#[test]
fn past_the_bound_the_cache_that_was_used_least_recently_goes() {
    let lab = Lab::new();
    prepare(&lab, Who::User, "mkdir ~/other");
    let job = |directory: &str, script| {
        strict(&lab, script)
            .in_directory(format!("/home/alice/{directory}"))
            .fenced(WORKSPACE)
    };
    let fill = "mkdir ~/.cache/shut; truncate -s 6G ~/.cache/shut/big; chmod 0 ~/.cache/shut";
    job("project", fill).run().is_clean();
    job("other", fill).run().is_clean();
    job("other", "test -e ~/.cache/shut").run().succeeds();
    job(
        "project",
        "test ! -e ~/.cache/shut; truncate -s 11G ~/.cache/big",
    )
    .run()
    .succeeds()
    .says("over 10 GiB");
    job("other", "test -e ~/.cache/shut").run().succeeds();
}

/// These need programs that Debian does not have.
mod tools {
    use super::*;

    #[test]
    fn pnpm() {
        builds(
            NPM_PACKAGE,
            "echo {} >package.json; pnpm add sample; node node_modules/sample; test ! -e .pnpm-store",
        );
    }

    #[test]
    fn pnpm_goes_on_with_what_it_installed_unfenced_and_keeps_a_store_that_the_user_chose() {
        let lab = Lab::new();
        lab.https_with((ALLOWED, 443), &["allowed.test"], files("/tmp/www"));
        prepare(
            &lab,
            Who::User,
            &format!("mkdir /tmp/www; cd /tmp/www; {NPM_PACKAGE}"),
        );
        let job = |script| {
            let job = strict(&lab, script).env("PATH", TOOLS_PATH);
            job.env("NODE_EXTRA_CA_CERTS", CA_FILE)
        };
        job("echo {} >package.json; pnpm add sample")
            .run()
            .succeeds();
        job("pnpm remove sample; pnpm add sample")
            .fenced(FLAGS)
            .run()
            .is_clean();
        job("pnpm remove sample; pnpm config set --global store-dir /tmp/chosen")
            .run()
            .succeeds();
        job("pnpm store path")
            .fenced(FLAGS)
            .run()
            .prints("/tmp/chosen");
    }

    #[test]
    fn uv() {
        let install = "uv pip install --index-url https://allowed.test/simple sample";
        builds(
            WHEEL,
            &format!("uv venv -q; {install}; .venv/bin/python -m sample"),
        );
    }
}
