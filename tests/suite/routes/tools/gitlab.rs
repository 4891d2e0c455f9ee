//! The real glab, and curl, against a mock of GitLab's API.

use super::*;

#[test]
fn glab_and_curl_open_and_list_merge_requests() {
    let lab = Lab::new();
    let _forge = mock_forge(&lab, &["gitlab.test"]);
    let script = r#"glab api user; glab mr create --title 'By glab' --description 'See /merge' --yes; glab mr list
        glab mr note 1 --message done; glab mr update 1 --title 'Still by glab'
        api=$FENCE_FORGE_URL/api/v4/projects; curl -fsS $api/team%2Fapp
        curl -fsS $api/5/merge_requests -d source_branch=agent/b -d target_branch=main -d title=a"#;
    let run = with_api(&lab, script).run().is_clean().prints("By glab");
    assert!(
        !run.stdout.contains("runners") && !run.stdout.contains("private@"),
        "{run}"
    );
    assert_eq!(run.receipt().json["held"], serde_json::json!([]));
    assert!(
        lab.read(".git/config").contains("glab-resolved-head"),
        "{run}"
    );
    let opened = &run.receipt().json["pull_requests"];
    assert_eq!(
        opened[0]["url"],
        "https://gitlab.test/team/app/-/merge_requests/1"
    );
    assert_eq!(opened[1]["head"], "agent/b");
}

#[test]
fn a_quick_action_or_another_project_is_refused() {
    let lab = Lab::new();
    let _forge = mock_forge(&lab, &["gitlab.test"]);
    let script = r#"not glab mr create --title a --description "$(printf 'Done\n/merge')" --yes
        api=$FENCE_FORGE_URL/api/v4/projects; not curl -fs $api/6/merge_requests; not curl -fs $api/5/variables
        not curl -fs $api/5/merge_requests -d source_branch=agent/b -d target_project_id=6
        not curl -fs -X PUT $api/5/merge_requests/1/merge"#;
    let run = with_api(&lab, script).run().succeeds().says("quick action");
    assert_eq!(reasons(&run), ["api_call_not_listed", "repo_not_listed"]);
    assert_eq!(writes(&lab), [""; 0]);
}
