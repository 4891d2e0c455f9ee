use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::super::call::{Call, Claim, Refusal};
use super::read;

fn call(query: &str, variables: Value) -> Result<Call, Refusal> {
    read(
        json!({"query": query, "variables": variables})
            .to_string()
            .as_bytes(),
    )
}

fn sent(call: &Call) -> &str {
    call.body.as_ref().unwrap()["query"].as_str().unwrap()
}

#[test]
fn every_way_of_naming_a_repository_is_a_claim() {
    for query in [
        r#"{ app: repository(owner: "team", name: "other") { id } }"#,
        r#"{ repository(owner: "team", name: "app", name: "other") { id } }"#,
        r#"{ ...f } fragment f on Query { repository(owner: "team", name: """other""") { id } }"#,
        r#"query($given: String = "app") { repository(owner: "team", name: $given) { id } }"#,
        r#"query($unset: String = "other") { repository(owner: "team", name: $unset) { id } }"#,
        r#"{ search(query: "\"a repo:team/other \"", type: ISSUE) { issueCount } }"#,
    ] {
        let call = call(query, json!({"given": "other"})).unwrap();
        assert_eq!(
            call.claims,
            [Claim::Repository("team/other".into())],
            "{query}"
        );
        assert!(!call.body.unwrap().to_string().contains("\"app"), "{query}");
    }
}

#[test]
fn what_is_not_listed_is_refused_wherever_it_stands() {
    let in_app = |inside| format!(r#"{{ repository(owner: "team", name: "app") {{ {inside} }} }}"#);
    let mut queries = Vec::from(
        [
            "owner { repositories { totalCount } }",
            "owner { ... on User { id: gists { totalCount } } }",
            "parent { issue(number: 1) { body } }",
            "pullRequest(number: 1) { headRepository { issue(number: 1) { body } } }",
            "pullRequest(number: 1) { timelineItems { totalCount } }",
            "name: tempCloneToken",
            "id @include(if: true)",
            "fence_opened: id",
        ]
        .map(in_app),
    );
    queries.extend(
        [
            "{ ...f } fragment f on Query { ...f }",
            "{ viewer { id } } mutation { deleteRef(input: {}) { clientMutationId } }",
            r#"{ nodes(ids: ["a"]) { id } }"#,
            r#"{ search(query: "repo:team/app a OR b", type: ISSUE) { issueCount } }"#,
            r#"{ search(query: "repo:team/app (Org:team)", type: ISSUE) { issueCount } }"#,
            r#"mutation { addComment: mergePullRequest(input: {pullRequestId: "a"}) { clientMutationId } }"#,
            r#"mutation { updatePullRequest(input: {pullRequestId: "a", state: CLOSED}) { clientMutationId } }"#,
            "subscription { viewer { id } }",
        ]
        .map(String::from),
    );
    for query in queries {
        assert!(call(&query, Value::Null).is_err(), "{query}");
    }
}

#[test]
fn a_dropped_field_takes_its_variables_along() {
    let query = "query($id: ID!, $after: String, $name: String) { node(id: $id) { ... on Issue {
        projectItems(after: $after) { nodes { fieldValueByName(name: $name) { name } } } } } }";
    let call = call(query, json!({"id": "a", "after": "b", "name": "c"})).unwrap();
    assert_eq!(
        sent(&call),
        "query($id:ID!){node(id:$id){...on Issue{fence_filler:__typename}}}"
    );
    assert_eq!(call.body.unwrap()["variables"], json!({"id": "a"}));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_sent_on_claims_the_same_and_is_sent_on_unchanged(
        name in r#"([a-c"\\{}()$#,: \n\t]|\\u0022|é){0,12}"#,
        quotes in prop::sample::select(vec!["\"", "\"\"\""]),
    ) {
        let query = format!("{{ a: repository(owner: \"team\", name: {quotes}{name}{quotes}) {{ ...f }} }} fragment f on Repository {{ id }}");
        if let Ok(first) = call(&query, Value::Null) {
            let second = call(sent(&first), Value::Null).unwrap();
            prop_assert_eq!(&first.claims, &second.claims);
            prop_assert_eq!(sent(&first), sent(&second));
        }
    }
}
