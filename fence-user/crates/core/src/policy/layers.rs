//! Loads the policy layers (managed, user, command line, project), and limits what each may allow.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};

use super::context::Context;
use super::file_system::{FileInfo, FileKind};
use super::files::FileMode;
use super::format::Format;
use super::merged::Policy;
use super::narrowing::{Narrowed, check_for_symlinks, keep_narrowing, listed};
use super::parse::{read_file, read_flags};
use super::project::{PROJECT_FILE, Project};
use super::reader::Parsed;
use super::request::{Request, Scope};
use super::routes::{Routes, Variable};
use super::source::PolicyText;
use super::statement::{Layer, Origin, Statement, Term};
use super::summary::{OriginSummary, PolicySource, PolicySummary, RouteSummary};
use super::target::Target;
use super::text::decode;
use super::trust::{self, Record};
use super::warnings::{overruled_by_routes, warning};
use crate::printable::shown;

/// The effective policy, and its sources.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    pub policy: Policy,
    /// The project's root, or else the current directory.
    pub project: PathBuf,
    /// False in the home and above it, where the job may not write by default.
    pub has_project: bool,
    pub sources: Vec<Source>,
    /// What untrusted project files would widen.
    pub proposed: Vec<String>,
    /// For standard error: one line each, safe to print.
    pub warnings: Vec<String>,
    /// The policy files that were read, which the job must not change.
    pub guarded_files: Vec<PathBuf>,
    /// Directories that later runs take their policy from. They need not exist.
    pub guarded_dirs: Vec<PathBuf>,
    /// The statements that are not applied, because their file is untrusted or the policy is
    /// locked.
    pub withheld: Vec<Statement>,
    /// Each policy file that holds a proxy's `USER:PASSWORD`, in force or not, with that text.
    pub proxy_logins: Vec<(PathBuf, String)>,
}

impl Loaded {
    /// The rules that an earlier `fence attach` had in force, and kept in the file `path`.
    pub fn of_summary(summary: &PolicySummary, path: &Path) -> anyhow::Result<Self> {
        let no_jail = Policy::from_iter([default_statement(Term::FileMode(FileMode::Host))]);
        Ok(Self {
            policy: summary.apply_to(&no_jail)?,
            sources: vec![Source {
                layer: Layer::Run,
                path: Some(path.into()),
            }],
            ..Self::default()
        })
    }

    /// Where the job may write without a rule, if anywhere.
    pub fn workspace(&self) -> Option<&Path> {
        self.has_project.then_some(&self.project)
    }

    /// The routes that are only proposed, or that a lock sets aside. Whoever wrote them meant their
    /// credentials to stay outside the job, so those stay hidden.
    pub fn withheld_routes(&self) -> Routes {
        Routes::among(&self.withheld)
    }

    /// What the receipt records of it.
    pub fn summary(&self) -> PolicySummary {
        let source = |source: &Source| PolicySource {
            layer: source.layer.to_string(),
            path: source
                .path
                .as_ref()
                .map(|path| path.to_string_lossy().into()),
        };
        let statements = self.policy.statements().iter();
        let shared = statements.filter(|it| !matches!(it.term, Term::ForOrigin(..)));
        let mut summary = PolicySummary {
            sources: self.sources.iter().map(source).collect(),
            allow: self.policy.allow_rules(),
            deny: self.policy.deny_rules(),
            presets: shared
                .filter_map(|it| it.origin.preset)
                .map(String::from)
                .collect(),
            listen: self.policy.listen().texts().collect(),
            routes: RouteSummary::all(self.policy.routes()),
            proposed: self.proposed.clone(),
            locked: self.policy.locked(),
            origins: OriginSummary::all(&self.policy),
            digest: None,
        };
        summary.update_digest();
        summary
    }
}

/// A file or the flags.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub layer: Layer,
    pub path: Option<PathBuf>,
}

/// Where the administrator's policy is, and who must own it.
pub struct Managed<'a> {
    pub path: &'a Path,
    pub owner: u32,
}

/// A managed policy that no other layer may widen.
struct Lock {
    policy: Policy,
    /// Its path, safe to print.
    file: String,
}

/// The policy as it grows, layer by layer.
struct Stack<'a> {
    context: &'a Context,
    loaded: Loaded,
    lock: Option<Lock>,
    /// Every statement that was put in force, with repeats. `finish` may merge them anew.
    accepted: Vec<Statement>,
    warnings_without_hosts: Vec<String>,
}

/// Reads every layer.
pub fn load(request: &Request, context: &Context) -> anyhow::Result<Loaded> {
    let managed = Managed {
        path: Path::new("/etc/fence/policy.yaml"),
        owner: 0,
    };
    load_under(&managed, request, context)
}

pub fn load_under(
    managed: &Managed,
    request: &Request,
    context: &Context,
) -> anyhow::Result<Loaded> {
    let mut project = Project::around(&context.cwd, context);
    let mut stack = Stack {
        context,
        loaded: Loaded::default(),
        lock: None,
        accepted: Vec::new(),
        warnings_without_hosts: Vec::new(),
    };
    stack.loaded.project.clone_from(&project.root);
    stack.add_defaults(request);
    stack.add_managed(managed)?;
    stack.add_user(request.scope)?;
    let named = stack.add_command_line(request)?;
    if let Some(start) = stack.loaded.policy.start_directory() {
        let real = context
            .files
            .canonicalize(start)
            .ok()
            .filter(|real| context.files.is_directory(real));
        let real = real.with_context(|| {
            format!(
                "the policy's `cwd`, {}, is no directory; create it or correct it",
                shown(start)
            )
        })?;
        project = Project::around(&real, context);
        stack.loaded.project = real;
    }
    if request.scope == Scope::Others {
        return stack.finish();
    }
    for file in project.policies(context)? {
        if !named.contains(&file.path) {
            stack.add_project(&file, project.owns(&file))?;
        }
    }
    stack.loaded.warnings.extend(
        project
            .misnamed(context)
            .filter(|file| !named.contains(file))
            .map(|file| format!("{} is not read; rename it to {PROJECT_FILE}", shown(&file))),
    );
    stack.finish()
}

fn default_statement(term: Term) -> Statement {
    let origin = Origin {
        layer: Layer::Default,
        position: None,
        preset: None,
    };
    Statement { term, origin }
}

/// Whether `file` has nothing but white space and comments.
fn is_blank(file: &PolicyText) -> bool {
    let is_filler = |line: &str| ["", "---", "..."].contains(&line) || line.starts_with('#');
    decode(&file.bytes).is_ok_and(|text| text.lines().map(str::trim).all(is_filler))
}

/// The variables of the secrets to skip. A team's file may list keys that not everyone has, whereas a
/// flag for an unset key is a mistake.
fn unset_secrets(statements: &[Statement], context: &Context) -> Vec<Variable> {
    let secrets = statements
        .iter()
        .filter_map(|statement| match &statement.term {
            Term::Secret(secret) => Some((&secret.env, statement.origin.position.is_some())),
            _ => None,
        });
    let (of_files, of_flags): (Vec<_>, Vec<_>) = secrets.partition(|(_, is_in_file)| *is_in_file);
    let is_unset = |name: &&Variable| {
        let value = context.variable(name.as_str());
        value.is_none_or(|it| it.as_encoded_bytes().trim_ascii().is_empty())
            && of_flags.iter().all(|(other, _)| other != name)
    };
    let names = of_files.into_iter().map(|(name, _)| name);
    names.filter(is_unset).cloned().collect()
}

/// Whether an administrator installed `file`, as opposed to it coming from a checkout. When root
/// runs fence, as in a CI container, root owns the checkouts too, so then only `/etc` counts.
fn is_installed_by_root(file: &PolicyText, context: &Context) -> bool {
    file.info.is_only_writable_by(0) && (file.path.starts_with("/etc") || context.uid != 0)
}

impl Stack<'_> {
    fn add_defaults(&mut self, request: &Request) {
        if request.default_file_mode != FileMode::default() {
            self.add(default_statement(Term::FileMode(request.default_file_mode)));
        }
    }

    fn add_managed(&mut self, managed: &Managed) -> anyhow::Result<()> {
        let Some(file) = PolicyText::found(managed.path, Layer::Managed, self.context)? else {
            return Ok(());
        };
        let directory = managed.path.parent().unwrap_or(managed.path);
        let check = |path: &Path, info: FileInfo| {
            let path = shown(path);
            ensure!(
                info.is_only_writable_by(managed.owner),
                "{path} must be owned by root and writable by no one else; run: chown root {path} && chmod go-w {path}"
            );
            Ok(())
        };
        check(managed.path, file.info)?;
        check(directory, self.context.files.metadata(directory)?)?;
        let parsed = self.read(&file, Layer::Managed, Some(Format::Fence))?;
        self.accept(parsed)?;
        if self.loaded.policy.locked() {
            self.lock = Some(Lock {
                policy: self.loaded.policy.clone(),
                file: shown(managed.path),
            });
        }
        Ok(())
    }

    fn add_user(&mut self, scope: Scope) -> anyhow::Result<()> {
        if let Some(directory) = self.context.config_dirs().next()
            && !self.context.is_in_inaccessible_home(&directory)
            && let Some(file) =
                PolicyText::found(&directory.join("policy.yaml"), Layer::User, self.context)?
        {
            let mut parsed = self.read(&file, Layer::User, Some(Format::Fence))?;
            if scope == Scope::Others {
                let is_loud_denial = |term: &Term| matches!(term, Term::Deny(rule) if !rule.quiet);
                parsed.statements.retain(|it| is_loud_denial(&it.term));
            }
            self.accept(parsed)?;
        }
        Ok(())
    }

    /// Returns the real paths of the files that `--policy` named.
    fn add_command_line(&mut self, request: &Request) -> anyhow::Result<Vec<PathBuf>> {
        if request.audit
            && let Some(Lock { file: lock, .. }) = &self.lock
        {
            bail!(
                "--audit would lift the policy, which {lock} locks; run without it, or ask that file's owner"
            );
        }
        let mut named = Vec::new();
        for file in &request.policy_files {
            let mut file = file.read(self.context)?;
            ensure!(
                !is_blank(&file),
                "{} is empty; check what wrote it, or put `allow: []` in it to mean no network",
                shown(&file.path)
            );
            let parsed = self.read(&file, Layer::CommandLine, request.format)?;
            let allows_everything = |statement: &&Statement| matches!(&statement.term, Term::Allow(rule) if rule.target == Target::Everything);
            if let Some(Lock { file: lock, .. }) = &self.lock
                && let Some(Statement { origin, .. }) =
                    parsed.statements.iter().find(allows_everything)
            {
                bail!(
                    "{origin}: this allows every host, but {lock} is locked; list the hosts, or ask that file's owner"
                );
            }
            let has_project_name = file.path.ends_with(PROJECT_FILE);
            file.path = self
                .context
                .files
                .canonicalize(&file.path)
                .unwrap_or(file.path);
            // One in a subdirectory, such as `ci/fence.yaml`, is not read without the flag.
            let cwd = &self.context.cwd;
            let is_below = file
                .path
                .parent()
                .is_some_and(|it| it != cwd && it.starts_with(cwd));
            let is_project_file =
                has_project_name && !is_below && !is_installed_by_root(&file, self.context);
            if is_project_file && self.lock.is_none() && !self.is_trusted(&file, &parsed) {
                self.loaded.warnings.push(format!(
                    "{} is not trusted, but --policy puts all of it in force; review it with `fence trust`, and drop the flag",
                    shown(&file.path)
                ));
            }
            self.accept(parsed)?;
            named.push(file.path);
        }
        let flags = read_flags(request, self.context)?;
        if !flags.statements.is_empty() {
            self.loaded.sources.push(Source {
                layer: Layer::CommandLine,
                path: None,
            });
        }
        self.accept(flags)?;
        Ok(named)
    }

    fn add_project(&mut self, file: &PolicyText, is_own: bool) -> anyhow::Result<()> {
        let mut parsed = trust::read(file, self.context)?;
        self.record_source(file, Layer::Project);
        self.note_proxy_login(file, &parsed);
        let policy = &self.loaded.policy;
        // A trusted project may loosen a default, but not a setting given on the command line.
        let caller_chose = |term: &Term| {
            let same_kind = |other: &Statement| {
                std::mem::discriminant(&other.term) == std::mem::discriminant(term)
            };
            matches!(term, Term::FileMode(_) | Term::UpstreamProxy(_))
                && policy
                    .statements()
                    .iter()
                    .any(|other| same_kind(other) && other.origin.layer == Layer::CommandLine)
        };
        if is_own && self.is_trusted(file, &parsed) {
            parsed.statements.retain(|parsed| {
                !(caller_chose(&parsed.term) && policy.is_widened_by(&parsed.term))
            });
            return self.accept(parsed);
        }
        // These need trust even in `host` mode, because the same file could set a stricter mode, and
        // listing a path lifts its protection.
        let Narrowed { kept, withheld } = keep_narrowing(parsed.statements, policy, |term| {
            matches!(term, Term::Write(_) | Term::Reveal(_) | Term::PassEnv(_))
        });
        parsed.statements = kept;
        if is_own && self.lock.is_some() {
            self.reject_widening(withheld)?;
        } else if is_own {
            self.propose(file, withheld);
        }
        self.accept(parsed)
    }

    fn propose(&mut self, file: &PolicyText, withheld: Vec<Statement>) {
        if withheld.is_empty() {
            return;
        }
        let state = match Record::of(file, self.context) {
            Ok(None) => "is not trusted".into(),
            Ok(Some(record)) if record.covers(file, &[]) => {
                "names a remote whose URL has changed since it was trusted".into()
            }
            Ok(Some(_)) => "has changed since it was trusted".into(),
            Err(error) => format!("is not trusted ({error:#})"),
        };
        self.loaded.warnings.push(format!(
            "{} {state}, so this is only proposed: {}. Review it with `fence trust`",
            shown(&file.path),
            listed(&withheld)
        ));
        self.loaded
            .proposed
            .extend(withheld.iter().map(|statement| match &statement.term {
                Term::Allow(rule) => rule.to_string(),
                term => term.to_string(),
            }));
        self.loaded.withheld.extend(withheld);
    }

    /// Adds a source's statements to the policy, except those that would widen a locked policy.
    fn accept(&mut self, mut parsed: Parsed) -> anyhow::Result<()> {
        if let Some(lock) = &self.lock {
            let Narrowed { kept, mut withheld } =
                keep_narrowing(parsed.statements, &lock.policy, |_| false);
            parsed.statements = kept;
            let routes = withheld.extract_if(.., |it| lock.policy.already_opens_route(&it.term));
            parsed.statements.extend(routes);
            self.reject_widening(withheld)?;
        }
        self.loaded.warnings.extend(parsed.warnings);
        self.warnings_without_hosts
            .extend(parsed.warnings_without_hosts);
        for statement in parsed.statements {
            self.add(statement);
        }
        Ok(())
    }

    fn add(&mut self, statement: Statement) {
        self.loaded.policy.add(statement.clone());
        self.accepted.push(statement);
    }

    /// Handles statements that would widen a locked policy: an error for flags, a warning for a
    /// file.
    fn reject_widening(&mut self, withheld: Vec<Statement>) -> anyhow::Result<()> {
        let (Some(Lock { file: lock, .. }), Some(first)) = (&self.lock, withheld.first()) else {
            return Ok(());
        };
        let terms = listed(&withheld);
        let Some((file, _)) = &first.origin.position else {
            bail!(
                "{lock} is locked, and the command line would widen it: {terms}. Drop the flag, or ask that file's owner"
            );
        };
        self.loaded.warnings.push(format!(
            "{lock} is locked, so this is ignored in {}: {terms}",
            shown(file)
        ));
        self.loaded.withheld.extend(withheld);
        Ok(())
    }

    fn read(
        &mut self,
        file: &PolicyText,
        layer: Layer,
        format: Option<Format>,
    ) -> anyhow::Result<Parsed> {
        self.record_source(file, layer);
        let parsed = read_file(file, layer, format, &self.loaded.project, self.context)?;
        self.note_proxy_login(file, &parsed);
        Ok(parsed)
    }

    fn note_proxy_login(&mut self, file: &PolicyText, parsed: &Parsed) {
        for statement in &parsed.statements {
            // Only a regular file can show the login to the job. A pipe is empty by now.
            if let Term::UpstreamProxy(url) = &statement.term
                && let Some(login) = url.login()
                && file.info.kind == FileKind::Regular
                && let Ok(path) = self.context.files.canonicalize(&file.path)
            {
                self.loaded.proxy_logins.push((path, login.into()));
            }
        }
    }

    fn record_source(&mut self, file: &PolicyText, layer: Layer) {
        self.loaded.sources.push(Source {
            layer,
            path: Some(file.path.clone()),
        });
        if file.info.kind == FileKind::Regular
            && let Ok(real) = self.context.files.canonicalize(&file.path)
        {
            self.loaded.guarded_files.push(real);
        }
    }

    fn is_trusted(&self, file: &PolicyText, parsed: &Parsed) -> bool {
        trust::is_trusted(file, &parsed.statements, self.context)
    }

    fn finish(mut self) -> anyhow::Result<Loaded> {
        let loaded = &mut self.loaded;
        let routes = loaded.policy.routes().clone();
        routes.check(loaded.policy.statements())?;
        if !routes.is_empty() {
            let unset = unset_secrets(&self.accepted, self.context);
            let own = loaded.policy.self_opening_routes();
            self.accepted.retain(|statement| !own.replaces(statement));
            loaded.policy = self.accepted.into_iter().collect();
            loaded.policy.skip_secrets(unset);
            if let Some(warning) = overruled_by_routes(&loaded.policy) {
                loaded.warnings.push(warning);
            }
        } else if loaded.policy.allow_rules().is_empty() {
            loaded.warnings.append(&mut self.warnings_without_hosts);
        }
        loaded.has_project = !self.context.is_at_or_above_home(&loaded.project);
        for statement @ Statement { term, origin } in loaded.policy.statements() {
            if loaded.has_project {
                check_for_symlinks(statement, &loaded.project, self.context)?;
            }
            if origin.preset.is_none()
                && let Some(warning) = warning(term, self.context)
            {
                loaded.warnings.push(format!("{origin}: {warning}"));
            }
        }
        let stores = self
            .context
            .state_dirs()
            .map(|dir| dir.join(trust::DIRECTORY));
        loaded.guarded_dirs = self.context.config_dirs().chain(stores).collect();
        let mut seen = HashSet::new();
        loaded
            .guarded_files
            .retain(|file| seen.insert(file.clone()));
        loaded.policy = std::mem::take(&mut loaded.policy).finish();
        Ok(self.loaded)
    }
}
