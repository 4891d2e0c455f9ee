//! The real gh, against a mock that has GitHub's schema.

use serde_json::json;

use super::*;

const HOSTS: [&str; 2] = ["github.com", "api.github.com"];
const WORK: &str = "gh auth status; gh pr create --fill --label bug --assignee @me --reviewer bob
    gh pr list; gh pr list --author @me --search fix; gh pr checks; gh issue view 1 --comments; gh issue view 1
    gh run list; gh run view 7; gh pr comment --body done; gh pr edit --title 'A better title' --add-label bug; gh pr view
    every() { gh $1 view --json 2>&1 | tail -n +2 | xargs | tr ' ' ,; }
    gh pr view --json $(every pr) >/dev/null; gh issue view 1 --json $(every issue) >/dev/null";

#[test]
fn gh_opens_reads_and_edits_the_jobs_pull_request_without_the_token() {
    let lab = Lab::new();
    let _forge = mock_forge(&lab, &HOSTS);
    let script = format!("{WORK}\n{{ env; gh auth token; }} >seen");
    let url = "https://github.com/team/app/pull/4";
    let mut run = with_api(&lab, &script)
        .run()
        .is_clean()
        .says(&format!("opened {url}"));
    for text in [
        "The user's own",
        "unit-tests",
        "A fault in app",
        "A red run",
        "build",
        "A better title",
    ] {
        run = run.prints(text);
    }
    let receipt = run.receipt().json;
    assert_eq!(
        receipt["pull_requests"],
        json!([{"url": url, "head": "agent/fix", "base": "main"}])
    );
    assert_eq!(receipt["unconfirmed"], json!([]));
    assert!(!lab.read("seen").contains(TOKEN));
    for format in ["text", "markdown", "html"] {
        lab.fence(format!("report --format {format}"))
            .run()
            .prints(url);
    }
}

#[test]
fn gh_works_with_an_enterprise_server_and_in_a_copy() {
    let lab = Lab::new();
    let _forge = mock_forge(&lab, &["github.example.com"]);
    let flags = [&opening_pulls_at("origin")[..], &["--files=copy".into()]].concat();
    let job = git(&lab, "gh pr create --fill; gh pr view; gh run list").fenced_with(flags);
    job.run().is_clean().prints("Fix it").prints("A red run");
}

#[test]
fn all_else_is_refused_and_recorded_with_its_command() {
    let lab = Lab::new();
    let _forge = mock_forge(&lab, &HOSTS);
    let query = |text: &str| format!("api graphql -f query='{text}'");
    let comment_on = |id: &str| {
        query(&format!(
            r#"mutation {{ addComment(input: {{subjectId: "{id}", body: "a"}}) {{ clientMutationId }} }}"#
        ))
    };
    let not_listed = [
        "pr merge 2 --merge --admin".into(),
        "pr review 2 --approve".into(),
        "pr close 2".into(),
        "pr comment 3 --body a".into(),
        "issue comment 1 --body a".into(),
        "gist create .git/HEAD".into(),
        "api -X PUT repos/team/app/contents/a -f content=YQ==".into(),
        "api repos/team/app/git/refs -f ref=refs/heads/a".into(),
        query(
            r#"{ repository(owner: "team", name: "app") { owner { repositories(first: 1) { totalCount } } } }"#,
        ),
    ];
    let of_another_repository = [
        "pr list --repo team/other".into(),
        "api repos/team/other/pulls".into(),
        "pr create --head stranger:agent/a --title a --body b".into(),
        query(
            r#"{ repository(owner: "team", name: "app") { id } b: repository(owner: "team", name: "other") { id } }"#,
        ),
        query(r#"{ node(id: "Issue_other_1") { ... on Issue { title } } }"#),
        comment_on("PullRequest_other_2"),
        query(
            r#"mutation { createPullRequest(input: {repositoryId: "R_other", headRefName: "agent/a", baseRefName: "main", title: "a"}) { clientMutationId } }"#,
        ),
    ];
    let of_another_branch = [
        "pr create --head release --title a --body b".into(),
        "pr comment 2 --body a".into(),
        "pr edit 2 --title a".into(),
        "api -X PATCH repos/team/app/pulls/2 -f title=a".into(),
    ];
    for (reason, commands) in [
        ("api_call_not_listed", &not_listed[..]),
        ("repo_not_listed", &of_another_repository),
        ("branch_not_listed", &of_another_branch),
    ] {
        let script = String::from_iter(commands.iter().map(|it| format!("not gh {it}\n")));
        let run = with_api(&lab, &script).run().succeeds();
        assert_eq!(reasons(&run), [reason], "{run}");
        let rows = run.receipt().json["denials"].as_array().unwrap().clone();
        let by_command =
            std::collections::BTreeSet::from_iter(rows.iter().map(|it| it["command"].to_string()));
        assert!(
            by_command.iter().all(|it| it.starts_with(r#"["gh","#)),
            "{run}"
        );
        assert_eq!(by_command.len(), commands.len(), "{run}");
    }
    assert_eq!(writes(&lab), [""; 0]);
    assert!(!lab.read(API_LOG).contains("team/other"));
}

#[test]
fn without_the_key_the_denial_says_to_add_it() {
    let lab = Lab::new();
    let _forge = mock_forge(&lab, &HOSTS);
    for command in ["gh pr create --fill", "curl -sf https://api.github.com/"] {
        let run = git(&lab, command)
            .fenced_with(pushing_to("origin"))
            .run()
            .fails();
        let fix = run.receipt().json["denials"][0]["fix"].to_string();
        assert!(fix.contains("add `pull_requests: true`"), "{run}");
    }
    assert_eq!(lab.read(API_LOG), "");
}

#[test]
fn curl_opens_and_lists_pull_requests_and_the_apis_own_host_is_closed() {
    let lab = Lab::new();
    let _forge = mock_forge(&lab, &HOSTS);
    let script = r#"pulls=$FENCE_FORGE_URL/repos/team/app/pulls
        curl -fsS $pulls -d '{"title": "By curl", "head": "team:agent/fix", "base": "main"}' >/dev/null; curl -fsS "$pulls?state=open"
        not curl -s https://api.github.com/"#;
    let flags = [
        &opening_pulls_at("origin")[..],
        &["--allow=api.github.com".into()],
    ]
    .concat();
    let run = git(&lab, script).fenced_with(flags).run().succeeds();
    let run = run
        .prints("By curl")
        .says("opened https://github.com/team/app/pull/4");
    assert_eq!(run.receipt().denials.len(), 1);
}

#[test]
fn the_manuals_command_opens_a_pull_request_with_the_token_of_gits_helper() {
    let lab = Lab::new();
    let _forge = mock_forge(&lab, &HOSTS);
    let sign_in = format!(
        "git config --global credential.helper store; echo https://me:{TOKEN}@github.com >~/.git-credentials"
    );
    git(&lab, &sign_in).run().succeeds();
    let command = manual::block("docs/routes.md", "Pull requests");
    assert_eq!(
        command,
        manual::block("docs/guide.md", "Letting the agent open the pull request")
    );
    let command = git(&lab, &command);
    command
        .run()
        .succeeds()
        .says("opened https://github.com/team/app/pull/4");
}
