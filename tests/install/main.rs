//! fence as users install it. `cargo xtask dist --check` builds what these tests are given.

use std::fs;
use std::path::{Path, PathBuf};

use fence_lab::receipt::Receipt;
use fence_lab::*;

#[test]
fn the_package_installs_fences_and_leaves_nothing_when_removed() {
    let package = fs::read(given("FENCE_PACKAGE")).unwrap();
    let installed_on_the_machine = fs::read("/var/lib/dpkg/status").unwrap();
    let lab = lab_without_fence();
    lab.write("/tmp/fence.deb", package);
    lab.write("/var/lib/dpkg/status", installed_on_the_machine);
    as_root(
        &lab,
        "set -e
         mkdir /var/lib/dpkg/updates /var/lib/dpkg/info
         echo 1 >/var/lib/dpkg/info/format
         ls -d /. /usr /usr/bin /usr/share >/var/lib/dpkg/info/base-files.list
         for name in bin share; do
             mkdir -p /tmp/upper/$name /tmp/work/$name
             mount -t overlay overlay /usr/$name \
                 -o lowerdir=/usr/$name,upperdir=/tmp/upper/$name,workdir=/tmp/work/$name
         done
         dpkg --install /tmp/fence.deb 2>/tmp/log || { tail /tmp/log; exit 1; }",
    );

    fences_curl(&lab, "/usr/bin/fence");
    has_its_documents(&lab, "/usr");
    as_root(
        &lab,
        "stat -c '%a %U %G' /usr/bin/fence-helper /usr/bin/fence",
    )
    .prints_only("4750 root fence\n755 root root\n");
    let as_bob = || lab.sh("fence run --quiet -- id -un").by(Who::NoSudo).run();
    as_bob().exits(125).says("usermod -aG fence bob");
    as_root(&lab, "usermod -aG fence bob");
    as_bob().succeeds().prints_only("bob\n");
    as_root(&lab, "dpkg --verify fence").prints_only("");
    as_root(&lab, "ls /etc/sudoers.d").prints_only("");

    as_root(&lab, "dpkg --purge fence");
    as_root(&lab, "find /tmp/upper -type f").prints_only("");
}

#[test]
fn the_tarball_unpacks_into_a_prefix_and_fences() {
    let tarball = fs::read(given("FENCE_TARBALL")).unwrap();
    let lab = lab_without_fence();
    lab.write("/tmp/fence.tar.gz", tarball);
    as_root(
        &lab,
        "tar -xzf /tmp/fence.tar.gz --strip-components=1 -C /usr/local",
    );

    fences_curl(&lab, "/usr/local/bin/fence");
    has_its_documents(&lab, "/usr/local");
}

#[test]
fn what_cargo_installs_from_a_path_fences() {
    check_cargo_root(&given("FENCE_ROOT_FROM_PATH"));
}

#[test]
fn what_cargo_installs_from_git_fences() {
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
    let (allowed, other) = (lab.http((ALLOWED, 80)), lab.http((OTHER, 80)));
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
    in_share("ls zsh/vendor-completions/_fence fish/vendor_completions.d/fence.fish");
    in_share("cd doc/fence && ls LICENSE-MIT docs/policy.md schema/policy.schema.json");
    in_share("fence check --policy doc/fence/policies/examples/ci.yaml");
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
