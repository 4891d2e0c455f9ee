//! Stock git and Git LFS through a route, to a real Gitea.

use fence_lab::servers::Gitea;

use super::*;

#[test]
fn a_job_works_on_its_branch_with_lfs_and_reaches_nothing_else() {
    let lab = Lab::new();
    let gitea = Gitea::start(&lab);
    let [app, other] = ["app", "other"].map(|name| gitea.create(name));
    let job = |script: &str| {
        git(&lab, script)
            .env("GIT_TOKEN", &gitea.token)
            .fenced_with(pushing_to(&app))
    };
    git(&lab, "git lfs install --skip-repo").run().succeeds();

    let work = format!(
        "git clone -q --depth 1 git@gitea.test:team/app.git; cd app; git switch -qc agent/fix; git lfs track '*.bin'
        head -c 5M /dev/urandom >model.bin; head -c 2M /dev/urandom >plain; git add -A; git commit -qm work
        git push -u origin agent/fix; git lfs lock model.bin; git lfs unlock model.bin; cd ..
        GIT_TRACE=1 GIT_CURL_VERBOSE=1 LFS_DEBUG_HTTP=1 git -c protocol.version=0 clone -b agent/fix {app} again 2>trace
        cmp app/model.bin again/model.bin; git -C app rev-parse HEAD"
    );
    let run = job(&work).run().is_clean().says("pushed once to agent/fix");
    let head = run.stdout.lines().last().unwrap();
    assert_eq!(run.receipt().json["pushes"][0]["new"], head);
    assert_eq!(
        gitea.api("repos/team/app/branches/agent/fix", &[])["commit"]["id"],
        head
    );
    let trace = lab.read("trace");
    assert!(
        trace.contains("\"download\"")
            && !trace.contains(&gitea.token)
            && !trace.contains("Authorization")
    );

    let refused = format!(
        "cd app; git tag v1; not git ls-remote {other}
        for refs in HEAD:main v1 :agent/fix HEAD:refs/for/main/topic '-o repo.private=false HEAD:agent/b'; do not git push origin $refs; done
        not curl -f $(git ls-remote --get-url {}/api/v1/user)",
        Gitea::URL
    );
    let expected = [
        "branch_not_listed",
        "not_a_branch",
        "pull_requests_off",
        "ref_deletion",
        "repo_not_listed",
        "unsupported_push",
    ];
    assert_eq!(reasons(&job(&refused).run().succeeds()), expected);
    assert_eq!(gitea.api("repos/team/app", &[])["private"], true);

    let fetch_only = [
        "--repo",
        &format!("{{ url: '{app}', token_env: GIT_TOKEN }}"),
    ];
    let run = job("cd app; git lfs push --all origin")
        .fenced_with(fetch_only)
        .run();
    assert_eq!(reasons(&run.fails()), ["fetch_only"]);
}

#[test]
fn a_job_whose_gh_fails_is_pointed_to_the_api_and_the_guides_command_works() {
    let lab = Lab::new();
    let gitea = Gitea::start(&lab);
    let app = gitea.create("app");
    let job = |script: &str| {
        git(&lab, script)
            .env("GIT_TOKEN", &gitea.token)
            .fenced_with(opening_pulls_at(&app))
    };
    let commit = format!("git clone -q {app} .; echo a >a; git add a; git commit -qm work");
    job(&format!("{commit}; gh pr create --fill"))
        .run()
        .fails()
        .says("API at $FENCE_FORGE_URL");

    job(&manual::block("docs/guide.md", "On GitLab or Gitea"))
        .run()
        .succeeds()
        .says(&format!("opened {app}/pulls/1"));
}

#[test]
fn a_job_opens_lists_and_comments_on_its_pull_request_and_cannot_merge_it() {
    let lab = Lab::new();
    let gitea = Gitea::start(&lab);
    let [app, _] = ["app", "other"].map(|name| gitea.create(name));
    let script = format!(
        r#"git clone -q {app}; cd app; echo a >a; git add a; git commit -qm work; git push -q origin HEAD:agent/fix
        api() {{ path=$1; shift; curl -fsS "$FENCE_FORGE_URL/api/v1/repos/team/$path" "$@"; }}
        api app/pulls --json '{{"title": "Work", "head": "agent/fix", "base": "main"}}' >/dev/null
        api app/issues/1/comments --json '{{"body": "Done"}}' >/dev/null
        api app/pulls/1 -X PATCH --json '{{"title": "Good work"}}' >/dev/null; api 'app/pulls?state=open'
        not api app/pulls/1/merge --json '{{"Do": "merge"}}'; not api app/pulls/1/reviews --json '{{"event": "APPROVED"}}'
        not api app/contents/b --json '{{"content": "YQ=="}}'; not api other/pulls
        not api app/pulls --json '{{"title": "Back", "head": "main", "base": "agent/fix"}}'"#
    );
    let job = git(&lab, &script).env("GIT_TOKEN", &gitea.token);
    let run = job.fenced_with(opening_pulls_at(&app)).run().succeeds();
    assert_eq!(
        reasons(&run),
        [
            "api_call_not_listed",
            "branch_not_listed",
            "repo_not_listed"
        ]
    );
    let opened =
        serde_json::json!([{"url": format!("{app}/pulls/1"), "head": "agent/fix", "base": "main"}]);
    assert_eq!(
        run.prints("Good work").receipt().json["pull_requests"],
        opened
    );
    let pulls = gitea.api("repos/team/app/pulls?state=all", &[]);
    assert_eq!(pulls.as_array().unwrap().len(), 1);
    assert!(
        pulls[0]["merged"] == false && pulls[0]["comments"] == 1,
        "{pulls}"
    );
}

#[test]
fn a_refused_push_leaves_no_lfs_object_and_no_lock_can_be_broken() {
    let lab = Lab::new();
    let gitea = Gitea::start(&lab);
    let app = gitea.create("app");
    git(&lab, "git lfs install --skip-repo").run().succeeds();
    let script = format!(
        "git clone -q {app}; cd app; git lfs track '*.bin'; echo large >a.bin; git add -A; git commit -qm work
        not git push origin HEAD:main; git lfs lock a.bin; not git lfs unlock --force a.bin; git lfs locks"
    );
    let job = git(&lab, &script).env("GIT_TOKEN", &gitea.token);
    let run = job
        .fenced_with(pushing_to(&app))
        .run()
        .succeeds()
        .prints("a.bin\tteam");
    assert_eq!(reasons(&run), ["branch_not_listed", "forced_unlock"]);
    let stored = format!("find {}/gitea/data/lfs -type f", BOB.home);
    lab.sh(stored)
        .by(Who::Root)
        .run()
        .succeeds()
        .prints_only("");
}
