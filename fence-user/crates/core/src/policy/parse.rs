//! Turns one source, a file or the flags, into statements.

use std::path::Path;

use anyhow::{Context as _, anyhow};

use super::context::Context;
use super::format::Format;
use super::merged::Policy;
use super::ports::Ports;
use super::reader::{Parsed, Reader};
use super::request::Request;
use super::routes::{RepoEntry, SecretEntry};
use super::rule::List;
use super::source::PolicyText;
use super::statement::{Layer, Term};
use super::table::{At, Many};
use super::{import, native, text};

/// A flag is in no file, so its line is never shown.
const NO_LINE: usize = 0;

/// Parses `file`. Its relative paths start at `base`, unless its format has another rule.
pub(super) fn read_file(
    file: &PolicyText,
    layer: Layer,
    format: Option<Format>,
    base: &Path,
    context: &Context,
) -> anyhow::Result<Parsed> {
    let mut reader = Reader::new(context, layer, Some(&file.path));
    let outcome = text::decode(&file.bytes)
        .and_then(|text| import::read(&text, format, &file.path, base, &mut reader));
    match outcome {
        Ok(()) => Ok(reader.finish()),
        Err(error) => Err(anyhow!(
            "{}: {error}",
            reader.origin(error.line.unwrap_or(1))
        )),
    }
}

/// The policy of one file of fence's own, with no other layer.
pub fn parse_alone(bytes: &[u8], context: &Context) -> anyhow::Result<Policy> {
    parse_alone_as("policy".as_ref(), bytes, context)
}

/// [`parse_alone`], with `path` as the file's name in errors.
pub fn parse_alone_as(path: &Path, bytes: &[u8], context: &Context) -> anyhow::Result<Policy> {
    let file = PolicyText::given(path, bytes)?;
    let format = Some(Format::Fence);
    let parsed = read_file(&file, Layer::Managed, format, &context.cwd, context)?;
    Ok(parsed.statements.into_iter().collect())
}

/// Parses the command line's policy flags.
pub(super) fn read_flags(request: &Request, context: &Context) -> anyhow::Result<Parsed> {
    let mut reader = Reader::new(context, Layer::CommandLine, None);
    for name in &request.presets {
        native::read_preset(NO_LINE, name, &mut reader).context("--preset")?;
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
            reader.rule(NO_LINE, list, rule).context(flag)?;
        }
    }
    for text in &request.listen {
        reader.add(
            NO_LINE,
            Term::Listen(Ports::parse(text).context("--listen")?),
        );
    }
    let entries = |texts: &[String]| {
        let entry = |value| At {
            line: NO_LINE,
            value,
        };
        Many(texts.iter().cloned().map(entry).collect())
    };
    for (flag, paths, term) in [
        (
            "--allow-socket",
            &request.allow_sockets,
            Term::Socket as fn(_) -> _,
        ),
        ("--write", &request.write, Term::Write),
        ("--read-only", &request.read_only, Term::ReadOnly),
        ("--hide", &request.hide, Term::Hide),
        ("--reveal", &request.reveal, Term::Reveal),
    ] {
        reader
            .paths(entries(paths), &context.cwd, term)
            .context(flag)?;
    }
    reader
        .variables(entries(&request.hide_env), Term::HideEnv)
        .context("--hide-env")?;
    reader
        .variables(entries(&request.pass_env), Term::PassEnv)
        .context("--pass-env")?;
    for text in &request.secrets {
        let entry = native::parse_entry(text, SecretEntry::Name);
        let secret = entry.and_then(|entry| entry.into_secret(Some(context)));
        reader.add(NO_LINE, Term::Secret(secret.context("--secret")?));
    }
    for text in &request.repos {
        let repo = native::parse_entry(text, RepoEntry::Url);
        let repo = repo.and_then(|entry| {
            let of_remote = entry.look_up_remote(&context.cwd, context)?;
            entry.into_repo(of_remote)
        });
        reader.add(NO_LINE, Term::Repo(repo.context("--repo")?));
    }
    if let Some(mode) = request.file_mode {
        reader.add(NO_LINE, Term::FileMode(mode));
    }
    if request.proxy {
        reader.add(NO_LINE, Term::Proxy);
    }
    if request.nested {
        reader.add(NO_LINE, Term::Nested);
    }
    Ok(reader.finish())
}
