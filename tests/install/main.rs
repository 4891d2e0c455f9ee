//! fence as users install it. `cargo xtask dist --check` builds what these tests are given.

use std::fs;
use std::path::{Path, PathBuf};

use fence_lab::receipt::Receipt;
use fence_lab::servers::{CA_FILE, files};
use fence_lab::*;

#[test]
fn the_debian_package_installs_fences_and_leaves_nothing_when_removed() {
    let installed_on_the_machine = fs::read("/var/lib/dpkg/status").unwrap();
    let lab = lab_with_package("FENCE_DEB");
    lab.write("/var/lib/dpkg/status", installed_on_the_machine);
    as_root(
        &lab,
        "set -e
         mkdir /var/lib/dpkg/updates /var/lib/dpkg/info
         echo 1 >/var/lib/dpkg/info/format
         ls -d /. /usr /usr/bin /usr/share >/var/lib/dpkg/info/base-files.list",
    );
    follow(
        &lab,
        &manual::block("docs/install.md", "Debian and Ubuntu"),
        "",
    );

    works_as_packaged(&lab);
    as_root(&lab, "ls /usr/share/zsh/vendor-completions/_fence");
    as_root(&lab, "dpkg --verify fence").prints_only("");
    as_root(&lab, "dpkg --purge fence");
    as_root(&lab, "find /tmp/upper -type f").prints_only("");
}

#[test]
fn the_rpm_installs_fences_and_leaves_nothing_when_removed() {
    let lab = lab_with_package("FENCE_RPM");
    // The lab's libraries are Debian's, which RPM's database does not have.
    follow(&lab, &manual::block("docs/install.md", "RPM"), "--nodeps");
    let rpm = |arguments| as_root(&lab, &format!("rpm {arguments}"));

    works_as_packaged(&lab);
    as_root(&lab, "ls /usr/share/zsh/site-functions/_fence");
    rpm("--query --requires fence")
        .prints("libc.so.6(GLIBC_2.")
        .prints("/usr/sbin/groupadd");
    rpm("--verify --nodeps fence").prints_only("");
    rpm("--erase fence");
    as_root(&lab, "find /tmp/upper -type f").prints_only("");
}

/// A lab with the file that `variable` names. What is installed in `/usr` lands in `/tmp/upper`.
fn lab_with_package(variable: &str) -> Lab {
    let lab = lab_with_files(&[variable]);
    as_root(
        &lab,
        "set -e
         for name in bin share; do
             mkdir -p /tmp/upper/$name /tmp/work/$name
             mount -t overlay overlay /usr/$name \
                 -o lowerdir=/usr/$name,upperdir=/tmp/upper/$name,workdir=/tmp/work/$name
         done",
    );
    lab
}

fn works_as_packaged(lab: &Lab) {
    fences_curl(lab, "/usr/bin/fence");
    has_its_documents(lab, "/usr");
    as_root(
        lab,
        "stat -c '%a %U %G' /usr/bin/fence-helper /usr/bin/fence",
    )
    .prints_only("4750 root fence\n755 root root\n");
    let as_bob = || lab.sh("fence run --quiet -- id -un").by(Who::NoSudo).run();
    as_bob().exits(125).says("usermod -aG fence bob");
    as_root(lab, "usermod -aG fence bob");
    as_bob().succeeds().prints_only("bob\n");
    as_root(lab, "ls /etc/sudoers.d").prints_only("");
}

#[test]
fn each_tarball_unpacks_into_a_prefix_and_fences() {
    for variable in ["FENCE_TARBALL", "FENCE_STATIC_TARBALL"] {
        let lab = lab_with_tarball(variable);
        fences_curl(&lab, "/usr/local/bin/fence");
        has_its_documents(&lab, "/usr/local");
    }
}

#[test]
fn the_static_build_fences_on_a_system_with_no_libraries() {
    let lab = lab_with_tarball("FENCE_STATIC_TARBALL");
    // busybox tries only a name's first address.
    let allowed = lab.http((ALLOWED_V6, 80));
    let other = lab.http((OTHER_V6, 80));
    let script = "set -e
        mkdir /tmp/bin; cp /bin/busybox /tmp/bin; /tmp/bin/busybox --install -s /tmp/bin
        export PATH=/tmp/bin:/usr/local/bin
        mount -t tmpfs none /usr/lib
        /usr/bin/true && exit 1
        wget -qO- http://other.test/
        fence run --allow allowed.test --receipt /tmp/receipt.json -- \
            sh -c 'wget -qO- http://allowed.test/ && ! wget -qO- http://other.test/'";
    let job = lab.command(["unshare", "--mount", "sh", "-c", script]);
    job.by(Who::Root).run().succeeds();

    assert_eq!((allowed.seen().len(), other.seen().len()), (1, 1));
    let receipt = Receipt::read("/tmp/receipt.json");
    assert_eq!(receipt.denial("other.test").reason, "not_listed");
    lab.read("/usr/local/share/doc/fence/LICENSE-MUSL");
}

fn lab_with_tarball(variable: &str) -> Lab {
    let lab = lab_with_files(&[variable]);
    let command = manual::block("docs/install.md", "Tarballs");
    let linking = if variable.contains("STATIC") {
        "-static"
    } else {
        ""
    };
    lab.sh(command.replace("-static", linking)).run().succeeds();
    lab
}

#[test]
fn cargo_binstall_finds_the_static_tarball_of_a_release() {
    let lab = lab_with_files(&["FENCE_STATIC_TARBALL", "FENCE_SOURCE", "FENCE_BINSTALL"]);
    lab.dns().add("forge.test", [spare(20)]);
    lab.https_with((spare(20), 443), &["forge.test"], files("/tmp/forge"));
    let publish = format!(
        r#"release=/tmp/forge/fence/releases/download/v{}
        mkdir -p $release /tmp/source; mv *-static.tar.gz $release; chmod +x cargo-binstall
        tar -xf source.tar -C /tmp/source; cd /tmp/source
        sed -i -e '/^repository/d' -e '/^\[package\]/a repository = "https://forge.test/fence"' fence-user/Cargo.toml
        git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm release"#,
        env!("CARGO_PKG_VERSION")
    );
    lab.command(["sh", "-ec", &publish]).run().succeeds();

    let [_, command] = manual::blocks("docs/install.md", "With cargo");
    let command = command.trim().replace("URL", "file:///tmp/source");
    lab.sh(format!(
        "PATH=$PWD:{TOOLS_PATH} {command} --no-confirm --disable-telemetry"
    ))
    .env("BINSTALL_HTTPS_ROOT_CERTS", CA_FILE)
    .run()
    .succeeds()
    .prints("forge.test");
    fences_curl(&lab, &format!("{}/.cargo/bin/fence", ALICE.home));
}

#[test]
fn what_cargo_installs_from_a_path_fences() {
    check_cargo_root(&given("FENCE_ROOT_FROM_PATH"));
}

#[test]
fn what_cargo_installs_from_git_fences() {
    let [command, _] = manual::blocks("docs/install.md", "With cargo");
    // xtask has run this, since the lab has no registry.
    assert_eq!(command, "cargo install --locked --git URL fence-user\n");
    check_cargo_root(&given("FENCE_ROOT_FROM_GIT"));
}

/// Takes only `fence`, which must work when copied by itself.
fn check_cargo_root(root: &Path) {
    assert_eq!(fs::read_dir(root.join("bin")).unwrap().count(), 2);
    let program = fs::read(root.join("bin/fence")).unwrap();
    let lab = lab_without_fence();
    lab.write("/tmp/fence", program);
    let install = lab.sh("install -D /tmp/fence ~/.cargo/bin/fence");
    install.run().succeeds();

    fences_curl(&lab, &format!("{}/.cargo/bin/fence", ALICE.home));
}

/// alice, who has `program` on her path, reaches the listed host and not the other.
fn fences_curl(lab: &Lab, program: &str) {
    let allowed = lab.http((ALLOWED, 80));
    let other = lab.http((OTHER, 80));
    let typed = |line: &str| lab.sh(format!("PATH=~/.cargo/bin:$PATH; {line}")).run();
    typed("command -v fence").prints_only(&format!("{program}\n"));
    typed("curl -4fsS http://other.test/").succeeds();

    let fenced = "fence run --allow allowed.test --receipt /tmp/receipt.json -- curl -4fsS";
    typed(&format!("{fenced} http://allowed.test/"))
        .succeeds()
        .prints("hello from allowed.test");
    typed(&format!("{fenced} http://other.test/")).fails();

    assert_eq!((allowed.seen().len(), other.seen().len()), (1, 1));
    let receipt = Receipt::read("/tmp/receipt.json");
    assert_eq!(receipt.denial("other.test").reason, "not_listed");
}

fn has_its_documents(lab: &Lab, prefix: &str) {
    let in_share = |line: &str| {
        let job = lab.sh(line).in_directory(format!("{prefix}/share"));
        job.run().succeeds()
    };
    in_share("zcat man/man1/fence.1.gz").prints(r"fence\-run(1)");
    in_share("zcat man/man1/fence-run.1.gz").prints(r"\-\-fail\-on\-deny");
    in_share(
        "bash -c '. bash-completion/completions/fence
                  COMP_WORDS=(fence run --fail) COMP_CWORD=2
                  _fence fence --fail run; echo $COMPREPLY'",
    )
    .prints_only("--fail-on-deny\n");
    in_share("ls zsh/*/_fence fish/vendor_completions.d/fence.fish");
    in_share("cd doc/fence && ls LICENSE-MIT docs/policy.md schema/policy.schema.json");
    in_share("fence check --policy doc/fence/policies/examples/ci.yaml");
}

/// alice types `command`, and then `flags`.
#[track_caller]
fn follow(lab: &Lab, command: &str, flags: &str) {
    lab.sh(format!("{} {flags}", command.trim()))
        .run()
        .succeeds();
}

/// A lab with the files that the variables name, in alice's project.
fn lab_with_files(variables: &[&str]) -> Lab {
    let read = |path: PathBuf| (fs::read(&path).unwrap(), path);
    let files = Vec::from_iter(variables.iter().map(|variable| read(given(variable))));
    let lab = lab_without_fence();
    for (content, path) in files {
        lab.write(path.file_name().unwrap(), content);
    }
    lab
}

fn lab_without_fence() -> Lab {
    let lab = Lab::with_programs(&Programs {
        fence: "/dev/null".into(),
        ..Programs::beside_this_one()
    });
    fs::remove_file(FENCE).unwrap();
    lab
}

#[track_caller]
fn as_root(lab: &Lab, script: &str) -> Output {
    lab.sh(script).by(Who::Root).run().succeeds()
}

fn given(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable);
    path.expect("run `cargo xtask dist --check`").into()
}
