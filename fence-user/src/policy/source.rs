//! Reading one source, a file or the flags, into statements.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, anyhow};

use super::context::Context;
use super::error::{PolicyError, policy_error, quoted};
use super::files::PolicyPath;
use super::ports::Ports;
use super::request::{Format, Request};
use super::rule::{List, Rule};
use super::statement::{Layer, Origin, Statement, Term, shown};
use super::table::{At, Many};
use super::{advice, document, import, native, presets, text};

/// A policy file, read once: what is checked, hashed and parsed is the same bytes.
#[derive(Clone, Debug)]
pub struct PolicyText {
    pub path: PathBuf,
    pub(super) bytes: Vec<u8>,
    pub(super) metadata: Metadata,
}

/// What one source says.
#[derive(Default)]
pub(super) struct Parsed {
    pub statements: Vec<Statement>,
    pub warnings: Vec<String>,
    /// Where the source asks for every host, which only an audit gives.
    pub needs_audit: Option<Origin>,
}

/// Collects the statements of one source, checking each.
pub(super) struct Reader<'a> {
    pub context: &'a Context,
    layer: Layer,
    file: Option<Arc<Path>>,
    /// The presets said so far, so that repeating one costs nothing.
    presets: Vec<&'static str>,
    parsed: Parsed,
}

impl PolicyText {
    /// Reads a file that the caller named. It may be a pipe.
    pub(super) fn named(path: PathBuf) -> anyhow::Result<Self> {
        let read = File::open(&path).and_then(|file| Self::from_file(&path, file));
        read.with_context(|| format!("cannot read the policy {}", shown(&path)))
    }

    /// Reads the file of a layer, if there is one.
    pub(super) fn found(path: &Path, layer: Layer) -> anyhow::Result<Option<Self>> {
        // A project's link could show any of the user's files in an error, and a FIFO would hang.
        let links = if layer == Layer::Project {
            libc::O_NOFOLLOW
        } else {
            0
        };
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY | links;
        let irregular =
            || io::Error::other("it is a link or a special file; replace it with a regular file");
        let read = match OpenOptions::new().read(true).custom_flags(flags).open(path) {
            Ok(file) if file.metadata()?.is_file() => Self::from_file(path, file),
            Ok(_) => Err(irregular()),
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => Err(irregular()),
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                    && !path.is_symlink() =>
            {
                return Ok(None);
            }
            Err(error) => Err(error),
        };
        read.map(Some)
            .with_context(|| format!("cannot read the {layer} policy {}", shown(path)))
    }

    /// What the file says. Its relative paths start at `base`, unless its format has another rule.
    pub(super) fn read(
        &self,
        layer: Layer,
        format: Option<Format>,
        base: &Path,
        context: &Context,
    ) -> anyhow::Result<Parsed> {
        let mut reader = Reader {
            context,
            layer,
            file: Some(self.path.as_path().into()),
            presets: Vec::new(),
            parsed: Parsed::default(),
        };
        let outcome = text::decode(&self.bytes)
            .and_then(|text| import::read(&text, format, &self.path, base, &mut reader));
        match outcome {
            Ok(()) => Ok(reader.parsed),
            Err(error) => Err(anyhow!(
                "{}: {error}",
                reader.origin(error.line.unwrap_or(1))
            )),
        }
    }

    fn from_file(path: &Path, file: File) -> io::Result<Self> {
        Ok(Self {
            path: path.into(),
            metadata: file.metadata()?,
            bytes: text::read_bounded(file)?,
        })
    }
}

/// What the flags say.
pub(super) fn read_flags(request: &Request, context: &Context) -> anyhow::Result<Parsed> {
    let mut reader = Reader {
        context,
        layer: Layer::CommandLine,
        file: None,
        presets: Vec::new(),
        parsed: Parsed::default(),
    };
    for name in &request.presets {
        reader.preset(0, name).context("--preset")?;
    }
    for (flag, list, texts) in [
        ("--allow", List::Allow, &request.allow),
        ("--deny", List::Deny, &request.deny),
        (
            "--allow-address",
            List::AllowAddresses,
            &request.allow_addresses,
        ),
    ] {
        for text in texts {
            let rule = native::parse_rule_in(text, Some(list)).context(flag)?;
            reader.rule(0, list, rule).context(flag)?;
        }
    }
    for text in &request.listen {
        reader.say(0, Term::Listen(Ports::parse(text).context("--listen")?));
    }
    let sockets = request.allow_sockets.iter().map(|path| At {
        line: 0,
        value: path.clone(),
    });
    reader
        .paths(Many(sockets.collect()), &context.cwd, Term::Socket)
        .context("--allow-socket")?;
    let settings = [
        request.file_mode.map(Term::FileMode),
        request.proxy.then_some(Term::Proxy),
        request.nested.then_some(Term::Nested),
    ];
    settings
        .into_iter()
        .flatten()
        .for_each(|term| reader.say(0, term));
    Ok(reader.parsed)
}

impl Reader<'_> {
    pub fn say(&mut self, line: usize, term: Term) {
        let origin = self.origin(line);
        self.parsed.statements.push(Statement { term, origin });
    }

    /// Says `term` if a switch is there and stands at `position`.
    pub fn say_if(&mut self, switch: Option<At<bool>>, position: bool, term: Term) {
        if let Some(switch) = switch.filter(|switch| switch.value == position) {
            self.say(switch.line, term);
        }
    }

    pub fn lock(&mut self, line: usize) -> Result<(), PolicyError> {
        if self.layer != Layer::Managed {
            return Err(policy_error!(
                "only the managed policy, /etc/fence/policy.yaml, can be `locked`; remove the key"
            )
            .at(line));
        }
        self.say(line, Term::Locked);
        Ok(())
    }

    pub fn needs_audit(&mut self, line: usize) {
        self.parsed.needs_audit = Some(self.origin(line));
    }

    pub fn warn(&mut self, line: usize, message: &str) {
        self.parsed
            .warnings
            .push(format!("{}: {message}", self.origin(line)));
    }

    pub fn rule(&mut self, line: usize, list: List, rule: Rule) -> Result<(), PolicyError> {
        rule.check_fits(list).map_err(|error| error.at(line))?;
        if list.denies() {
            self.say(line, Term::Deny(rule));
        } else {
            advice::check_allowed(&rule.target).map_err(|error| error.at(line))?;
            self.say(line, Term::Allow(rule));
        }
        Ok(())
    }

    pub fn paths(
        &mut self,
        paths: Many<String>,
        base: &Path,
        term: fn(PolicyPath) -> Term,
    ) -> Result<(), PolicyError> {
        for At { line, value } in paths {
            // A rule on a directory covers all that is in it.
            let written = value
                .strip_suffix("/**")
                .filter(|directory| !directory.is_empty())
                .unwrap_or(&value);
            let place = PolicyPath::new(written.into(), base, self.context)
                .map_err(|error| error.at(line))?;
            let is_unset = place.path.is_none();
            let is_pattern = written.replace("${", "").contains(['*', '?', '[', '{'])
                && place.path.as_ref().is_some_and(|path| !path.exists())
                && !written.starts_with('@');
            let (term, shown) = (term(place), quoted(written));
            // A restriction that matched nothing would leave open what it was meant to close.
            match (term.restricts(), is_unset, is_pattern) {
                (true, true, _) => {
                    return Err(policy_error!(
                        "{shown} uses a variable that is not set; set it, or write the path in full"
                    )
                    .at(line));
                }
                (true, _, true) => {
                    return Err(policy_error!("{shown} is a pattern, and fence protects only whole paths; list each file or its directory").at(line));
                }
                (false, _, true) => self.warn(
                    line,
                    &format!(
                        "{shown} is a pattern and is skipped; list each file or its directory"
                    ),
                ),
                _ => self.say(line, term),
            }
        }
        Ok(())
    }

    /// Says all that a preset says, as coming from `line`.
    pub fn preset(&mut self, line: usize, name: &str) -> Result<(), PolicyError> {
        let preset = presets::find(name).map_err(|error| error.at(line))?;
        if self.presets.contains(&preset.name) {
            return Ok(());
        }
        self.presets.push(preset.name);
        let origin = Origin {
            preset: Some(preset.name),
            ..self.origin(line)
        };
        let first = self.parsed.statements.len();
        native::read(&document::parse(preset.text)?, Path::new("/"), self)?;
        for statement in &mut self.parsed.statements[first..] {
            statement.origin = origin.clone();
        }
        Ok(())
    }

    fn origin(&self, line: usize) -> Origin {
        Origin {
            layer: self.layer,
            position: self.file.clone().map(|file| (file, line)),
            preset: None,
        }
    }
}
