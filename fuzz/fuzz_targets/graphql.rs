//! The query that is sent on names only the repositories that fence has found in it, and no field that leads
//! elsewhere.

#![no_main]

use fence_user::fuzzing::fuzz_graphql;
use graphql_parser::query::{Definition, OperationDefinition, Selection, SelectionSet, Value};
use serde_json::json;

const FORBIDDEN: [&str; 6] = [
    "gists",
    "mergePullRequest",
    "object",
    "parent",
    "repositories",
    "tempCloneToken",
];

libfuzzer_sys::fuzz_target!(|query: &str| {
    let variables =
        json!({"owner": "team", "name": "other", "input": {"subjectId": "a", "body": "b"}});
    let request = json!({"query": query, "variables": variables}).to_string();
    let Some((sent, claimed)) = fuzz_graphql(request.as_bytes()) else {
        return;
    };
    let document = match graphql_parser::parse_query::<&str>(sent["query"].as_str().unwrap()) {
        // With its fragments in place, a query can be deeper than this parser allows.
        Err(error) if error.to_string().contains("Recursion limit") => return,
        document => document.unwrap(),
    };
    let selections = match &document.definitions[..] {
        [Definition::Operation(OperationDefinition::Query(it))] => &it.selection_set,
        [Definition::Operation(OperationDefinition::Mutation(it))] => &it.selection_set,
        other => panic!("{other:?}"),
    };
    check(selections, &sent["variables"], &claimed);
});

fn check<'a>(set: &SelectionSet<'a, &'a str>, variables: &serde_json::Value, claimed: &[String]) {
    for selection in &set.items {
        let field = match selection {
            Selection::Field(field) => field,
            Selection::InlineFragment(fragment) => {
                check(&fragment.selection_set, variables, claimed);
                continue;
            }
            Selection::FragmentSpread(spread) => panic!("{spread:?}"),
        };
        assert!(!FORBIDDEN.contains(&field.name));
        let text = |wanted: &str| match &field.arguments.iter().find(|(name, _)| *name == wanted)?.1
        {
            Value::String(text) => Some(text.clone()),
            Value::Variable(name) => variables[*name].as_str().map(String::from),
            _ => None,
        };
        // An issue has a `repository` too, which is its own, and has only a name.
        if field.name == "repository" && field.selection_set.items.iter().any(is_content) {
            let named = text("owner").zip(text("name"));
            assert!(named.is_none_or(|(owner, name)| claimed.contains(&format!("{owner}/{name}"))));
        }
        check(&field.selection_set, variables, claimed);
    }
}

fn is_content<'a>(selection: &Selection<'a, &'a str>) -> bool {
    matches!(selection, Selection::Field(field) if field.name.starts_with("pullRequest"))
}
