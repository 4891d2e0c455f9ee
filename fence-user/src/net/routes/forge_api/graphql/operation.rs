//! Walks a query, and writes out each part that the views allow, with its fragments put in their places.

use std::collections::BTreeMap;

use graphql_parser::query::{
    Definition, Field, FragmentDefinition, OperationDefinition, Selection, SelectionSet,
    TypeCondition, VariableDefinition, parse_query,
};
use hyper::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::super::call::{Call, Claim, Path, Refusal, is_among};
use super::roots::{self, Arguments, CREATE, Root};
use super::values::{Literal, Variables, parenthesised};
use super::views::{Link, PAGE, View};

/// The start of each alias that fence adds to a query, and removes from the answer.
pub const OWN_ALIAS: &str = "fence_";
/// The alias under which the answer has a pull request that was opened.
pub const OPENED: &str = "fence_opened";

/// Fragments can name each other, and so stand for far more than the query's length.
const MAX_DEPTH: usize = 40;
const MAX_SELECTIONS: usize = 2_000;
const MAX_ROOTS: usize = 16;
const MAX_QUERY: usize = 128 << 10;
const MAX_WRITTEN: usize = 2 * MAX_QUERY;

#[derive(Deserialize)]
struct Request {
    query: String,
    variables: Option<Map<String, Value>>,
}

type Selections<'a> = SelectionSet<'a, &'a str>;

#[derive(Clone, Copy)]
enum Scope {
    Query,
    Mutation,
    In(&'static View),
    /// Its nodes have this view.
    Connection(&'static View),
}

struct Walk<'a, 'b> {
    fragments: BTreeMap<&'a str, &'b FragmentDefinition<'a, &'a str>>,
    variables: Variables<'a>,
    claims: Vec<Claim>,
    selections: usize,
    roots: usize,
    /// Of the aliases and arguments that were written.
    bytes: usize,
}

/// `body` is the request's JSON.
pub fn read(body: &[u8]) -> Result<Call, Refusal> {
    let request: Request = serde_json::from_slice(body)
        .map_err(|_| Refusal::not_listed("a body with no GraphQL query"))?;
    if request.query.len() > MAX_QUERY {
        return Err(too_large());
    }
    let document = parse_query::<&str>(&request.query);
    let document =
        document.map_err(|error| Refusal::not_listed(error.to_string().replace('\n', " ")))?;
    let mut operations = Vec::new();
    let mut fragments = BTreeMap::new();
    for definition in &document.definitions {
        match definition {
            Definition::Operation(operation) => operations.push(operation),
            Definition::Fragment(fragment) => drop(fragments.insert(fragment.name, fragment)),
        }
    }
    let (keyword, scope, definitions, selections): (_, _, &[VariableDefinition<_>], _) =
        match operations[..] {
            [OperationDefinition::SelectionSet(selections)] => {
                ("query", Scope::Query, &[], selections)
            }
            [OperationDefinition::Query(it)] => (
                "query",
                Scope::Query,
                &it.variable_definitions,
                &it.selection_set,
            ),
            [OperationDefinition::Mutation(it)] => (
                "mutation",
                Scope::Mutation,
                &it.variable_definitions,
                &it.selection_set,
            ),
            _ => {
                return Err(Refusal::not_listed(
                    "anything but one query or one mutation",
                ));
            }
        };

    let mut walk = Walk {
        fragments,
        variables: Variables::new(definitions, &request.variables.unwrap_or_default()),
        claims: Vec::new(),
        selections: 0,
        roots: 0,
        bytes: 0,
    };
    let selections = walk.selections(selections, scope, 0)?;
    let (definitions, variables) = walk.variables.finish();
    Ok(Call {
        method: Method::POST,
        path: Path::GraphQl,
        query: String::new(),
        body: Some(
            json!({"query": format!("{keyword}{definitions}{{{selections}}}"), "variables": variables}),
        ),
        claims: walk.claims,
    })
}

impl<'a> Walk<'a, '_> {
    /// Returns what goes between the braces.
    fn selections(
        &mut self,
        set: &Selections<'a>,
        scope: Scope,
        depth: usize,
    ) -> Result<String, Refusal> {
        self.selections += set.items.len();
        if depth > MAX_DEPTH || self.selections > MAX_SELECTIONS {
            return Err(too_large());
        }
        let mut written = Vec::new();
        for selection in &set.items {
            let (directives, text) = match selection {
                Selection::Field(field) => (&field.directives, self.field(field, scope, depth)?),
                Selection::InlineFragment(it) => {
                    let text =
                        self.fragment(it.type_condition.as_ref(), &it.selection_set, scope, depth)?;
                    (&it.directives, Some(text))
                }
                Selection::FragmentSpread(spread) => {
                    let name = spread.fragment_name;
                    let found = self.fragments.get(name).copied();
                    let found = found.ok_or_else(|| {
                        Refusal::not_listed(format!("...{name}, which is not defined"))
                    })?;
                    let text = self.fragment(
                        Some(&found.type_condition),
                        &found.selection_set,
                        scope,
                        depth,
                    )?;
                    (&spread.directives, Some(text))
                }
            };
            if let Some(directive) = directives.first() {
                return Err(Refusal::not_listed(format!("@{}", directive.name)));
            }
            written.extend(text);
        }
        // Every field was dropped, and braces may not be empty.
        if written.is_empty() {
            written.push(format!("{OWN_ALIAS}filler:__typename"));
        }
        Ok(written.join(" "))
    }

    fn fragment(
        &mut self,
        condition: Option<&TypeCondition<'a, &'a str>>,
        set: &Selections<'a>,
        scope: Scope,
        depth: usize,
    ) -> Result<String, Refusal> {
        let condition = condition.map(|TypeCondition::On(name)| format!("on {name:.100}"));
        let selections = self.selections(set, scope, depth + 1)?;
        Ok(format!(
            "...{}{{{selections}}}",
            condition.unwrap_or_default()
        ))
    }

    /// `None` if the field is dropped.
    fn field(
        &mut self,
        field: &Field<'a, &'a str>,
        scope: Scope,
        depth: usize,
    ) -> Result<Option<String>, Refusal> {
        let name = field.name;
        let alias = field.alias.unwrap_or(name);
        let mut arguments = BTreeMap::from_iter(field.arguments.iter().cloned());
        let has_selections = !field.selection_set.items.is_empty();
        if alias.starts_with(OWN_ALIAS) {
            return Err(Refusal::not_listed(alias));
        }
        let link = match scope {
            _ if !has_selections && scope.has_scalar(name) => None,
            _ if !has_selections => return Err(Refusal::not_listed(name)),
            Scope::Query => Some(self.root(roots::of_query, name, &mut arguments)?),
            Scope::Mutation => Some(self.root(roots::of_mutation, name, &mut arguments)?),
            _ => Some(scope.link(name).ok_or_else(|| Refusal::not_listed(name))?),
        };
        let mut inside = |scope| self.selections(&field.selection_set, scope, depth + 1);
        let selections = match link {
            None => String::new(),
            Some(Link::One(view)) if name == CREATE => {
                let own = inside(Scope::In(view))?;
                format!("{{{own} {OPENED}:pullRequest{{url headRefName baseRefName}}}}")
            }
            Some(Link::One(view)) => format!("{{{}}}", inside(Scope::In(view))?),
            Some(Link::Many(view)) => format!("{{{}}}", inside(Scope::Connection(view))?),
            Some(Link::Dropped(view)) => {
                let used = self.variables.used();
                self.selections(&field.selection_set, Scope::In(view), depth + 1)?;
                self.variables.set_used(used);
                return Ok(None);
            }
        };
        let argument = |(name, value)| Ok(format!("{name}:{}", self.variables.write(value)?));
        let arguments: Result<Vec<_>, Refusal> = arguments.iter().map(argument).collect();
        let arguments = parenthesised(&arguments?);
        self.bytes += alias.len() + arguments.len();
        if self.bytes > MAX_WRITTEN {
            return Err(too_large());
        }
        let alias = field
            .alias
            .map(|alias| format!("{alias}:"))
            .unwrap_or_default();
        Ok(Some(format!("{alias}{name}{arguments}{selections}")))
    }

    /// Notes what a first field claims, and may change its `arguments`.
    fn root(
        &mut self,
        check: fn(&str, &Arguments) -> Result<Root, Refusal>,
        name: &str,
        arguments: &mut BTreeMap<&'a str, Literal<'a>>,
    ) -> Result<Link, Refusal> {
        self.roots += 1;
        if self.roots > MAX_ROOTS {
            return Err(too_large());
        }
        if name == CREATE && self.claims.iter().any(|it| matches!(it, Claim::Opens(_))) {
            return Err(Refusal::not_listed("two new pull requests in one call"));
        }
        if !Variables::are_distinct(arguments.values()) {
            return Err(Refusal::not_listed(format!(
                "{name} with one variable twice"
            )));
        }
        let evaluated = arguments
            .iter()
            .map(|(name, value)| ((*name).into(), self.variables.evaluate(value)));
        let root = check(name, &evaluated.collect())?;
        self.claims.extend(root.claims);
        if let Some(search) = root.search {
            arguments.insert("query", Literal::String(search));
        }
        Ok(Link::One(root.view))
    }
}

impl Scope {
    fn has_scalar(self, name: &str) -> bool {
        name == "__typename"
            || match self {
                Self::Query | Self::Mutation => false,
                Self::In(view) => is_among(name, view.scalars),
                Self::Connection(_) => name == "totalCount",
            }
    }

    fn link(self, name: &str) -> Option<Link> {
        match (self, name) {
            (Self::In(view), _) => view
                .links
                .iter()
                .find(|it| is_among(name, it.0))
                .map(|it| it.1),
            (Self::Connection(view), "nodes") => Some(Link::One(view)),
            (Self::Connection(_), "pageInfo") => Some(Link::One(&PAGE)),
            _ => None,
        }
    }
}

fn too_large() -> Refusal {
    Refusal::not_listed("a query of this size")
}
