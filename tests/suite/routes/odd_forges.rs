//! Forges that keep Git LFS objects on another host, or that fail.

use fence_lab::servers::Response;
use serde_json::json;

use super::*;

const APP: &str = "https://allowed.test/team/app";
/// The SHA-256 of `hello`.
const OID: &str = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";

#[test]
fn a_push_that_gets_no_report_is_not_hidden() {
    let lab = Lab::new();
    lab.https_with((ALLOWED, 443), &["allowed.test"], |request| match &*request.method {
        "GET" => Response {
            headers: vec![("Content-Type", "application/x-git-receive-pack-advertisement".into())],
            ..Response::ok(format!("001f# service=git-receive-pack\n0000004b{:040} capabilities^{{}}\0report-status\n0000", 0))
        },
        _ => Response { status: 504, ..Response::ok("") },
    });
    let job = git(
        &lab,
        &format!(
            "git init -q; git commit -q --allow-empty -m one; git push {APP} HEAD:refs/heads/agent/a"
        ),
    );
    let run = job
        .fenced_with(pushing_to(APP))
        .run()
        .fails()
        .says("got no report");
    assert!(run.receipt().has_limit("push_unconfirmed"));
}

#[test]
fn a_repository_that_has_moved_is_refused_with_its_new_name() {
    let lab = Lab::new();
    let forge = lab.https_with((ALLOWED, 443), &["allowed.test"], |request| {
        Response::redirect(&request.path.replace("app", "new"))
    });
    let run = git(&lab, &format!("git ls-remote {APP}"))
        .fenced_with(pushing_to(APP))
        .run();
    run.fails().says("has moved to /team/new");
    assert_eq!(forge.seen().len(), 1);
}

/// This needs Git LFS.
mod tools {
    use super::*;

    #[test]
    fn lfs_storage_gets_its_own_token_and_the_job_neither_that_nor_the_host() {
        let lab = Lab::new();
        let storage = lab.https_with((OTHER, 443), &["other.test"], |_| Response::ok("hello"));
        let local = lab.https_with((LOOPBACK, 443), &["local.test"], |_| Response::ok("hello"));
        lab.dns().add("local.test", [LOOPBACK]);
        lab.https_with((ALLOWED, 443), &["allowed.test"], |request| {
            if let Some(location) = request.path.strip_prefix("/redirect?") {
                return Response::redirect(location);
            }
            let href = std::fs::read_to_string("/srv/storage").unwrap();
            let download = json!({"href": href, "header": {"X-Signature": "storage-token"}});
            Response::ok(
                json!({"objects": [{"oid": OID, "size": 5, "actions": {"download": download}}]})
                    .to_string(),
            )
        });
        lab.write(
            "pointer",
            format!("version https://git-lfs.github.com/spec/v1\noid sha256:{OID}\nsize 5\n"),
        );
        let script = format!(
        "exec <pointer; cd $(mktemp -d); git init -q; git remote add origin {APP}; git config lfs.transfer.maxretries 1
        GIT_TRACE=1 GIT_CURL_VERBOSE=1 git lfs smudge; not curl -s https://other.test/"
    );
        let job = git(&lab, &script).fenced_with(pushing_to(APP));

        lab.write(
            "/srv/storage",
            "https://other.test/object?signed=storage-token",
        );
        let run = job
            .run()
            .succeeds()
            .prints_only("hello")
            .says("/transfers/");
        let request = &storage.seen()[0];
        assert_eq!(
            (
                request.header("X-Signature"),
                request.header("Authorization")
            ),
            (Some("storage-token"), None)
        );
        assert!(
            !run.stderr.contains("storage-token")
                && run.receipt().connections_to("other.test") == 1
        );

        lab.write(
            "/srv/storage",
            "https://allowed.test/redirect?https://other.test/object",
        );
        job.run().succeeds().prints_only("hello");
        assert_eq!(storage.seen()[1].header("Authorization"), None);

        for href in [
            "https://allowed.test/redirect?https://local.test/object",
            "https://local.test/object",
            "https://127.0.0.1/object",
            "http://other.test/object",
        ] {
            lab.write("/srv/storage", href);
            job.run().fails();
        }
        assert!(local.seen().is_empty() && storage.seen().len() == 2);
    }
}
