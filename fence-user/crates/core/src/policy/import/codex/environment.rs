//! Codex's `shell_environment_policy`.

use crate::policy::env::EnvPattern;
use crate::policy::error::{PolicyError, policy_error, quoted};
use crate::policy::import::importer::Import;
use crate::policy::statement::Term;
use crate::policy::table::{At, Table};

/// What `inherit = "core"` keeps.
const CORE: [&str; 11] = [
    "HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TEMP", "TMP", "TMPDIR",
    "USER",
];
/// What `ignore_default_excludes = false` hides.
const DEFAULT_EXCLUDES: [&str; 3] = ["*KEY*", "*SECRET*", "*TOKEN*"];

impl Import<'_, '_> {
    pub(super) fn codex_environment(&mut self, mut policy: Table) -> Result<(), PolicyError> {
        if let Some(At { line, value }) = policy.take::<At<String>>("inherit")? {
            match value.as_str() {
                "all" => {}
                "core" => self.keep_only(line, CORE.map(String::from).into()),
                "none" => self.keep_only(line, Vec::new()),
                other => {
                    let shown = quoted(other);
                    return Err(policy_error!(
                        "unknown `inherit` {shown}; use one of all, core, none"
                    )
                    .at(line));
                }
            }
        }
        let mut excluded = policy.list::<String>("exclude")?.0;
        let mut included = policy.list::<String>("include_only")?.0;
        if let Some(At { line, value: false }) = policy.take("ignore_default_excludes")? {
            excluded.extend(DEFAULT_EXCLUDES.map(|name| At {
                line,
                value: name.into(),
            }));
        }
        for (pattern, action) in policy.entries::<String>("filters")? {
            match action.as_str() {
                "exclude" => excluded.push(pattern),
                "include" => included.push(pattern),
                other => {
                    let shown = quoted(other);
                    return Err(policy_error!(
                        "unknown filter {shown}; write \"include\" or \"exclude\""
                    )
                    .at(pattern.line));
                }
            }
        }
        for At { line, value } in excluded {
            let pattern = EnvPattern::parse(&value).map_err(|error| error.at(line))?;
            self.reader.add(line, Term::HideEnv(pattern.in_any_case()));
        }
        if let Some(line) = included.first().map(|first| first.line) {
            self.keep_only(line, included.into_iter().map(|it| it.value).collect());
        }
        self.ignore(&mut policy, &["set", "experimental_use_profile"]);
        self.finish(policy)
    }

    fn keep_only(&mut self, line: usize, kept: Vec<String>) {
        self.reader
            .add(line, Term::HideEnv(EnvPattern::all_but(kept)));
    }
}
