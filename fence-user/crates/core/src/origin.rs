//! Where an attempt came from, under `fence attach`.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A unit, a container, or else a cgroup. Only the fields that apply are present.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Origin {
    /// A systemd unit. One below another, as a user's units are, follows it after a slash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
    /// The container's name, or the start of its id if its engine did not give the name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The path of a cgroup that is in no unit or container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cgroup: Option<String>,
    /// Where the GitHub action covers a job, the id of the step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// Where the GitHub action covers a job: this is the machine's own doing, and not a step's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub background: bool,
}

impl Origin {
    /// That of a step of an image's build.
    pub fn of_build() -> Self {
        Self {
            container: Some("docker build".into()),
            ..Self::default()
        }
    }

    /// The unit of the system's manager that it is in.
    pub fn outermost_unit(&self) -> Option<&str> {
        self.unit.as_deref()?.split('/').next()
    }

    /// The image with no tag or digest.
    pub fn repository(&self) -> Option<&str> {
        let tagged = self.image.as_deref()?.split('@').next()?;
        match tagged.rsplit_once(':') {
            // It was started by its id.
            Some(("sha256", _)) => None,
            // A registry's port comes before a slash.
            Some((repository, tag)) if !tag.contains('/') => Some(repository),
            _ => Some(tagged),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(step) = &self.step {
            write!(f, "step {step}, ")?;
        }
        match self {
            Self {
                container: Some(name),
                image: Some(image),
                ..
            } => write!(f, "container {name} ({image})"),
            Self {
                container: Some(name),
                ..
            } => write!(f, "container {name}"),
            Self {
                unit: Some(unit), ..
            } => f.write_str(unit),
            Self {
                cgroup: Some(path), ..
            } => write!(f, "cgroup {path}"),
            _ => f.write_str("an unknown origin"),
        }
    }
}
