//! An entry of `origins`: which units and containers it is for, and what it can say.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::error::{PolicyError, policy_error, printable, quoted};
use super::rule::Rule;
use crate::origin::Origin;

/// How the names of systemd's units end, if processes can be in them.
pub const UNIT_SUFFIXES: [&str; 5] = [".service", ".scope", ".socket", ".mount", ".swap"];

/// Which origins an entry of `origins` is for. In each pattern, `*` matches any characters and `?` one.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Selector {
    Unit(String),
    Container(String),
    Image(String),
}

/// What an entry of `origins` says.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum OriginTerm {
    Allow(Rule),
    Deny(Rule),
    /// Refuse nothing, and record.
    Audit,
}

/// The selectors that match one origin.
pub type Selection = BTreeSet<Selector>;

impl Selector {
    /// As in `systemctl`, a name with no suffix is a service's.
    pub fn unit(pattern: &str) -> Result<Self, PolicyError> {
        if pattern.ends_with(".slice") || pattern.contains('/') {
            return Err(policy_error!(
                "{} is not one of the system's services or scopes; name those, as in \"app-*.service\". A user's own units all count as user@UID.service",
                quoted(pattern)
            ));
        }
        if let Some(stem) = pattern.strip_suffix(".timer") {
            return Err(policy_error!(
                "a timer has no processes; name the service that it starts, {}",
                quoted(&format!("{stem}.service"))
            ));
        }
        if !pattern
            .chars()
            .all(|c| c.is_ascii_graphic() && !",[]{}".contains(c))
        {
            return Err(policy_error!(
                "{} is not a unit's name; give each unit an entry of its own, with `*` or `?` as wildcards",
                quoted(pattern)
            ));
        }
        let is_whole =
            pattern.ends_with('*') || UNIT_SUFFIXES.iter().any(|it| pattern.ends_with(it));
        let suffix = if is_whole { "" } else { ".service" };
        Ok(Self::Unit(format!("{pattern}{suffix}")))
    }

    /// The selector that will match `origin` the next time too. Sessions, transient units and
    /// instances get new names each time, and containers often do.
    pub fn lasting(origin: &Origin) -> Option<Self> {
        if let Some(repository) = origin.repository() {
            return Some(Self::Image(repository.into()));
        }
        if let Some(container) = &origin.container {
            // One that its engine did not name goes by its id, which no entry can match.
            let is_named =
                origin.image.is_some() || origin.container == Origin::of_build().container;
            return is_named.then(|| Self::Container(container.clone()));
        }
        let unit = &*origin.outermost_unit()?.replace('*', "?");
        let (stem, suffix) = unit.rsplit_once('.')?;
        let pattern = match (stem.split_once('@'), stem.split_once('-')) {
            // The number is the user's.
            (Some(("user", _)), _) => unit.into(),
            (Some((template, instance)), _) if instance.contains(|c: char| c.is_ascii_digit()) => {
                format!("{template}@*.{suffix}")
            }
            (_, Some((kind @ ("session" | "run"), rest)))
                if rest.contains(|c: char| c.is_ascii_digit()) =>
            {
                format!("{kind}-*.{suffix}")
            }
            _ => unit.into(),
        };
        Self::unit(&pattern).ok()
    }

    pub fn matches(&self, origin: &Origin) -> bool {
        let fits = |name: &str| WildMatch::new(self.pattern()).matches(name);
        match self {
            // A user names the units below their own manager, so those count as the manager.
            Self::Unit(_) => origin.outermost_unit().is_some_and(fits),
            Self::Container(_) => origin.container.as_deref().is_some_and(fits),
            Self::Image(_) => {
                origin.image.as_deref().is_some_and(fits) || origin.repository().is_some_and(fits)
            }
        }
    }

    /// An origin that has the pattern itself as its name.
    pub fn example(&self) -> Origin {
        let mut origin = Origin::default();
        let name = match self {
            Self::Unit(_) => &mut origin.unit,
            Self::Container(_) => &mut origin.container,
            Self::Image(_) => &mut origin.image,
        };
        *name = Some(self.pattern().into());
        origin
    }

    /// As the first line of an entry.
    pub fn to_yaml(&self) -> String {
        format!(
            "{}: {}",
            self.key(),
            serde_json::Value::from(self.pattern())
        )
    }

    /// The key that it is written under.
    pub fn key(&self) -> &'static str {
        match self {
            Self::Unit(_) => "unit",
            Self::Container(_) => "container",
            Self::Image(_) => "image",
        }
    }

    pub fn pattern(&self) -> &str {
        let (Self::Unit(pattern) | Self::Container(pattern) | Self::Image(pattern)) = self;
        pattern
    }

    pub fn is_for_containers(&self) -> bool {
        !matches!(self, Self::Unit(_))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.key(), printable(self.pattern()))
    }
}
