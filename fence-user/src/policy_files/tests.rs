use std::fs::{self, Permissions};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fence_core::policy::{
    AddressRule, Context, FileMode, Loaded, Managed, Project, Request, SocketRule, load_under,
};
use fence_core::reason::{Reason, Refusal};

use super::{current_context, grant_trust};

/// A machine whose managed policy belongs to whoever runs the tests.
struct Host {
    directory: tempfile::TempDir,
    context: Context,
}

impl Host {
    fn new(managed: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let home = directory.path().canonicalize().unwrap();
        let context = Context {
            cwd: home.join("project"),
            home: Some(home),
            env: [("AGENT".into(), "/run/agent".into())].into(),
            ..current_context().unwrap()
        };
        let host = Self { directory, context };
        host.write("project/.git", "");
        host.write("etc/policy.yaml", managed);
        host.chmod("etc", 0o755);
        host.chmod("etc/policy.yaml", 0o644);
        host
    }

    fn path(&self, path: &str) -> PathBuf {
        self.directory.path().canonicalize().unwrap().join(path)
    }

    fn write(&self, path: &str, content: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), content).unwrap();
    }

    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), Permissions::from_mode(mode)).unwrap();
    }

    fn load(&self, request: &Request) -> anyhow::Result<Loaded> {
        self.load_owned_by(rustix::process::geteuid().as_raw(), request)
    }

    fn load_owned_by(&self, owner: u32, request: &Request) -> anyhow::Result<Loaded> {
        load_under(
            &Managed {
                path: &self.path("etc/policy.yaml"),
                owner,
            },
            request,
            &self.context,
        )
    }
}

fn request(change: impl FnOnce(&mut Request)) -> Request {
    let mut request = Request::default();
    change(&mut request);
    request
}

const LOCKED: &str = "locked: true\nallow: ['*.example.com:443']\nfiles: { mode: workspace }";

#[test]
fn without_a_lock_every_layer_adds_and_every_deny_holds() {
    let host = Host::new("allow: [a.test]\ndeny: [c.test]");
    host.write(".config/fence/policy.yaml", "allow: [b.test]");
    let policy = host
        .load(&request(|r| r.allow = vec!["c.test".into()]))
        .unwrap()
        .policy;
    let resolves = |name: &str| policy.name_access(&name.parse().unwrap()).is_ok();
    assert_eq!(
        ["a.test", "b.test", "c.test"].map(resolves),
        [true, true, false]
    );
}

#[test]
fn under_a_lock_files_only_narrow_trusted_or_not() {
    let host = Host::new(LOCKED);
    let widening = |deny| {
        format!(
            "allow: [evil.test]\ndeny: [{{ host: {deny}, quiet: true }}]\nnested: true\nupstream_proxy: evil.test:1\nallow_sockets: [/a]\nfiles: {{ mode: host, write: [/] }}"
        )
    };
    host.write(".config/fence/policy.yaml", &widening("a.test"));
    host.write("project/named.yaml", &widening("b.test"));
    host.write("project/fence.yaml", &widening("c.test"));
    for trusted in [false, true] {
        if trusted {
            let file = Project::around(&host.context.cwd, &host.context)
                .policies(&host.context)
                .unwrap()
                .remove(0);
            grant_trust(&file, &[], &host.context).unwrap();
        }
        let Loaded {
            policy,
            warnings,
            proposed,
            ..
        } = host
            .load(&request(|r| r.policy_files = vec!["named.yaml".into()]))
            .unwrap();
        assert_eq!(policy.allow_rules(), ["*.example.com:443"]);
        assert_eq!(policy.deny_rules(), ["a.test", "b.test", "c.test"]);
        assert_eq!(
            (policy.files().mode, policy.files().write.len()),
            (FileMode::Workspace, 0)
        );
        assert!(
            !policy.nested()
                && policy.sockets().is_empty()
                && policy.upstream_proxy().is_none()
                && proposed.is_empty()
        );
        assert_eq!(warnings.len(), 3, "{warnings:?}");
        assert!(
            warnings
                .iter()
                .all(|warning| warning.contains("etc/policy.yaml is locked")
                    && warning.contains("evil.test"))
        );
    }
}

#[test]
fn under_a_lock_a_widening_flag_is_refused_and_a_narrowing_one_is_not() {
    let host = Host::new(LOCKED);
    for request in [
        request(|r| r.allow = vec!["a.example.com".into()]),
        request(|r| r.allow = vec!["{ host: a.example.com:443, check_name: false }".into()]),
        request(|r| r.allow_addresses = vec!["192.0.2.1".into()]),
        request(|r| r.allow_sockets = vec!["/a".into()]),
        request(|r| r.presets = vec!["github".into()]),
        request(|r| r.file_mode = Some(FileMode::Host)),
        request(|r| r.nested = true),
        request(|r| r.audit = true),
    ] {
        let error = host.load(&request).unwrap_err().to_string();
        assert!(error.contains("etc/policy.yaml"), "{error}");
    }
    let narrowing = Request {
        allow: vec!["a.example.com:443".into()],
        deny: vec!["b.example.com".into()],
        file_mode: Some(FileMode::ReadOnly),
        proxy: true,
        ..Request::default()
    };
    let policy = host.load(&narrowing).unwrap().policy;
    assert!(
        policy
            .name_access(&"a.example.com".parse().unwrap())
            .unwrap()
            .private
            .is_empty()
    );
    assert_eq!(policy.files().mode, FileMode::ReadOnly);
}

#[test]
fn a_managed_file_that_others_could_change_is_refused() {
    let host = Host::new(include_str!("../../../policies/examples/managed.yaml"));
    assert!(host.load(&Request::default()).unwrap().policy.locked());
    let stranger = rustix::process::geteuid().as_raw() + 1;
    assert!(
        host.load_owned_by(stranger, &Request::default())
            .unwrap_err()
            .to_string()
            .contains("chown root")
    );
    for (path, open, closed) in [("etc/policy.yaml", 0o664, 0o644), ("etc", 0o757, 0o755)] {
        host.chmod(path, open);
        assert!(
            host.load(&Request::default())
                .unwrap_err()
                .to_string()
                .contains("chmod go-w")
        );
        host.chmod(path, closed);
    }
}

#[test]
fn a_quiet_rule_does_not_silence_a_loud_one() {
    let host =
        Host::new("deny: [{ host: '*.example.com', quiet: true }, loud.example.com, '*:22']");
    let policy = host.load(&Request::default()).unwrap().policy;
    let refusal = |name: &str| policy.name_access(&name.parse().unwrap()).unwrap_err();
    assert_eq!(
        refusal("a.example.com"),
        Refusal {
            reason: Reason::Denied,
            quiet: true
        }
    );
    assert_eq!(
        refusal("loud.example.com"),
        Refusal {
            reason: Reason::Denied,
            quiet: false
        }
    );
    assert_eq!(
        refusal("other.test"),
        Refusal {
            reason: Reason::NotListed,
            quiet: false
        }
    );
}

#[test]
fn paths_are_expanded_and_what_later_runs_read_is_guarded() {
    let mut host = Host::new("allow_sockets: ['${AGENT}/ssh', $UNSET, '@name']");
    host.write("project/fence.yaml", "files: { hide: [../a, ~/b] }");
    host.context
        .env
        .insert("XDG_STATE_HOME".into(), "/state".into());
    let loaded = host.load(&Request::default()).unwrap();
    assert_eq!(
        loaded.policy.sockets(),
        [
            SocketRule::Path("/run/agent/ssh".into()),
            SocketRule::Abstract("name".into())
        ]
    );
    assert_eq!(loaded.policy.files().hide, [host.path("a"), host.path("b")]);
    assert_eq!(
        loaded.guarded_files,
        [
            host.path("etc/policy.yaml"),
            host.path("project/fence.yaml")
        ]
    );
    assert_eq!(
        loaded.guarded_dirs,
        [
            &host.path(".config/fence"),
            Path::new("/state/fence/trust"),
            &host.path(".local/state/fence/trust")
        ]
    );
}

#[test]
fn a_reload_tells_what_widens_from_what_narrows() {
    let load = |text| Host::new(text).load(&Request::default()).unwrap().policy;
    let old =
        load("allow: [a.test, b.test]\ndeny: [c.test]\nfiles: { mode: workspace, hide: [/a] }");
    let new = load("allow: [a.test:443, b.test, d.test]\ndeny: [e.test]\nfiles: { mode: host }");
    let changes = new.changes_from(&old);
    assert_eq!(
        changes.widened,
        [
            "allow d.test",
            "no longer: deny c.test",
            "no longer: hide /a",
            "files host, was workspace"
        ]
    );
    assert_eq!(changes.narrowed, ["deny e.test", "no longer: allow a.test"]);
    assert_eq!(old.changes_from(&old), Default::default());
}

#[test]
fn a_reload_keeps_the_rules_that_came_from_a_pipe() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"deny: [a.test]").unwrap();
    drop(writer);
    let request =
        request(|r| r.policy_files = vec![format!("/dev/fd/{}", reader.as_raw_fd()).into()]);
    let host = Host::new("");
    for _ in 0..2 {
        assert_eq!(host.load(&request).unwrap().policy.deny_rules(), ["a.test"]);
    }
}

#[test]
fn denying_localhost_or_everything_reaches_the_address_rules() {
    let text = "allow: [localhost:20-23]\nallow_addresses: [127.0.0.1:21, 127.0.0.2:20-21]\ndeny: [localhost:21, '*:22']\ndeny_addresses: [127.0.0.0/8:23]";
    let policy = Host::new(text).load(&Request::default()).unwrap().policy;
    let written = |rules: &[AddressRule]| -> Vec<String> {
        rules
            .iter()
            .map(|rule| {
                format!(
                    "{} {}",
                    rule.net,
                    Vec::from_iter(rule.ports.texts()).join(" ")
                )
            })
            .collect()
    };
    assert_eq!(Vec::from_iter(policy.localhost_ports().texts()), ["20"]);
    assert_eq!(written(policy.allowed_addresses()), ["127.0.0.2/32 20"]);
    assert_eq!(
        written(policy.denied_addresses()),
        [
            "0.0.0.0/0 22 22/udp",
            "::/0 22 22/udp",
            "127.0.0.0/8 23 23/udp"
        ]
    );
}

#[test]
fn a_lock_refuses_wider_patterns_writes_and_an_open_list_and_takes_restrictions() {
    let host = Host::new(
        "locked: true\nallow: ['ci-*.example.com']\nfiles: { mode: workspace, hide: ['*.pem'] }",
    );
    host.write(
        "open.json",
        r#"{ "networkPolicy": { "default": "allow" } }"#,
    );
    for widening in [
        request(|r| r.allow = vec!["c*.example.com".into()]),
        request(|r| r.allow = vec!["*.ci-1.example.com".into()]),
        request(|r| r.write = vec!["/srv".into()]),
        request(|r| r.write = vec!["/srv/*.log".into()]),
        request(|r| r.policy_files = vec![host.path("open.json").into()]),
    ] {
        let error = host.load(&widening).unwrap_err().to_string();
        assert!(error.contains("is locked"), "{error}");
    }
    host.write(
        "reveal.json",
        r#"{ "filesystem": { "allowRead": ["a.pem"] } }"#,
    );
    let narrowing = request(|r| {
        r.policy_files = vec![host.path("reveal.json").into()];
        r.allow = vec!["ci-eu-*.example.com".into()];
        r.hide = vec!["*.key".into(), "!*.pem".into()];
        r.hide_env = vec!["AWS_*".into()];
    });
    let policy = host.load(&narrowing).unwrap().policy;
    assert!(policy.files().unhide.is_empty() && policy.hides_variable("AWS_KEY".as_ref()));
    let patterns = policy.files().patterns.iter().map(|rule| &rule.shown);
    assert_eq!(Vec::from_iter(patterns), ["*.pem", "*.key !*.pem"]);
}
