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
        "outside_route",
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
