//! The syntax of a path in a policy: `~`, variables and wildcards.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Component, Path, PathBuf};

use super::context::Context;
use super::error::{PolicyError, policy_error, printable, quoted};
use super::path_pattern::{PathPattern, split_at_wildcard};

/// Linux's `PATH_MAX`.
const MAX_PATH: usize = 4096;

/// How a path in a policy is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PathSyntax {
    /// A pattern with no directory, such as `*.pem`, matches at any depth.
    Gitignore,
    /// Only `**` matches at any depth.
    Anchored,
    AnchoredWithoutVariables,
    /// No wildcards and no variables.
    Literal,
}

/// A path in a policy. It is shown as written, so that a project cannot have a secret printed by
/// naming its variable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PolicyPath {
    pub(super) written: String,
    /// Absolute; none if it uses a variable that is not set.
    pub(super) path: Option<PathBuf>,
    pub(super) pattern: Option<PathPattern>,
    /// Exceptions to the pattern.
    pub(super) except: Vec<PolicyPath>,
}

impl PolicyPath {
    /// Expands `~`, `$NAME` and `${NAME}`, and starts a relative path at `base`.
    pub(super) fn new(
        written: String,
        base: &Path,
        context: &Context,
    ) -> Result<Self, PolicyError> {
        Self::plain(&written, base, PathSyntax::Anchored, context)
    }

    /// As [`Self::new`], for a path that may be a pattern.
    pub(super) fn parse(
        written: &str,
        base: &Path,
        syntax: PathSyntax,
        context: &Context,
    ) -> Result<Self, PolicyError> {
        if syntax == PathSyntax::Literal {
            return Self::plain(written, base, syntax, context);
        }
        // A rule on a directory covers all that is in it.
        let directory = written.strip_suffix("/**").filter(|it| !it.is_empty());
        let mut place = Self::plain(directory.unwrap_or(written), base, syntax, context)?;
        let Some((start, glob)) = split_at_wildcard(&place.written) else {
            return Ok(place);
        };
        // A variable's value is text, even if it has brackets.
        let escape = |value: &OsStr| globset::escape(&value.to_string_lossy()).into();
        let (Some(start), Some(glob)) = (
            expand(start, syntax, context)?,
            expand_variables(glob, syntax, context, escape)?,
        ) else {
            return Ok(place);
        };
        let mut glob = glob.to_string_lossy().into_owned();
        let base = if start.is_empty() && glob.starts_with('/') {
            "/".into()
        } else {
            normalize(&base.join(&start))
        };
        if directory.is_some() {
            glob.push('/');
        } else if syntax == PathSyntax::Gitignore
            && start.is_empty()
            && !glob.trim_end_matches('/').contains('/')
        {
            glob.insert_str(0, "**/");
        }
        place.pattern = Some(PathPattern::new(base, &glob)?);
        place.written = written.into();
        Ok(place)
    }

    /// Reads what follows a `!`. A name with no directory matches at any depth.
    pub(super) fn exception(
        written: &str,
        base: &Path,
        context: &Context,
    ) -> Result<Self, PolicyError> {
        let is_name = !written.trim_end_matches('/').contains('/');
        let text = if is_name {
            format!("**/{written}")
        } else {
            written.into()
        };
        let mut place = Self::parse(&text, base, PathSyntax::Anchored, context)?;
        if place.pattern.is_none()
            && let Some(path) = &place.path
        {
            let glob = globset::escape(&path.to_string_lossy());
            place.pattern = Some(PathPattern::new("/".into(), &glob)?);
        }
        place.written = written.into();
        Ok(place)
    }

    fn plain(
        written: &str,
        base: &Path,
        syntax: PathSyntax,
        context: &Context,
    ) -> Result<Self, PolicyError> {
        if written.is_empty() || written.contains('\0') {
            return Err(policy_error!(
                "{} is not a path; name a file or a directory",
                quoted(written)
            ));
        }
        if written.len() > MAX_PATH {
            return Err(too_long(written));
        }
        Ok(Self {
            written: written.into(),
            path: expand(written, syntax, context)?.map(|path| normalize(&base.join(path))),
            pattern: None,
            except: Vec::new(),
        })
    }
}

fn expand(
    written: &str,
    syntax: PathSyntax,
    context: &Context,
) -> Result<Option<OsString>, PolicyError> {
    let (mut path, rest) = match (written.strip_prefix('~'), &context.home) {
        (None, _) => (OsString::new(), written),
        (Some(rest), _) if !rest.is_empty() && !rest.starts_with('/') => {
            return Err(policy_error!(
                "{} names another user's home; write the path in full",
                quoted(written)
            ));
        }
        (Some(rest), Some(home)) => (home.into(), rest),
        (Some(_), None) => return Ok(None),
    };
    let Some(rest) = expand_variables(rest, syntax, context, OsStr::to_owned)? else {
        return Ok(None);
    };
    path.push(rest);
    Ok(Some(path))
}

fn expand_variables(
    written: &str,
    syntax: PathSyntax,
    context: &Context,
    insert: fn(&OsStr) -> OsString,
) -> Result<Option<OsString>, PolicyError> {
    if matches!(
        syntax,
        PathSyntax::Literal | PathSyntax::AnchoredWithoutVariables
    ) {
        return Ok(Some(written.into()));
    }
    let mut path = OsString::new();
    let mut rest = written;
    while let Some((before, after)) = rest.split_once('$') {
        path.push(before);
        let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let name;
        (name, rest) = match after.strip_prefix('{') {
            Some(braced) => braced
                .split_once('}')
                .filter(|(name, _)| name.chars().all(in_name))
                .ok_or_else(|| {
                    policy_error!(
                        "{} has a malformed variable; write $NAME or ${{NAME}}",
                        quoted(written)
                    )
                })?,
            None => after.split_at(after.find(|c| !in_name(c)).unwrap_or(after.len())),
        };
        match context.variable(name) {
            _ if name.is_empty() => path.push(OsStr::new("$")),
            Some(value) => path.push(insert(value)),
            None => return Ok(None),
        }
        if path.len() > MAX_PATH {
            return Err(too_long(written));
        }
    }
    path.push(rest);
    Ok(Some(path))
}

fn too_long(written: &str) -> PolicyError {
    policy_error!("{} is too long for a path; shorten it", quoted(written))
}

/// Takes `.` and `..` out of an absolute path, without looking at the disk.
pub(super) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(component);
        }
    }
    normal
}

impl fmt::Display for PolicyPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.written))?;
        for exception in &self.except {
            write!(f, " !{exception}")?;
        }
        Ok(())
    }
}
