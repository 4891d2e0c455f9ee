//! Keeps well-known credential variables from a job that may not reach their service.

use std::ffi::OsString;

use wildmatch::WildMatch;

use super::headers::is_credential_header;
use super::logins::without_logins;
use super::reach::{Lookup, Reach};
use super::table::TABLE;
use crate::receipt::Credentials;

pub type Variables = Vec<(OsString, OsString)>;

/// Decides on the environment of each command of a run.
#[derive(Clone)]
pub struct VariableScreen {
    reach: Reach,
    /// The user's credential files, as the job sees them. An entry there may be just `${NAME}`.
    visible_files: String,
}

impl VariableScreen {
    pub fn new(reach: Reach, visible_files: String) -> Self {
        Self {
            reach,
            visible_files,
        }
    }

    /// Takes out of `variables` what the job does not get. Returns the names of the well-known ones.
    pub fn apply(&self, variables: &mut Variables) -> Credentials {
        let mut names = Credentials::default();
        let callers = variables.clone();
        let value_of = |name: &str| {
            let (_, value) = callers.iter().find(|variable| variable.0 == name)?;
            Some(value.as_os_str()).filter(|value| !value.is_empty())
        };
        for service in TABLE.services.values() {
            for name in service
                .variables
                .iter()
                .filter(|name| value_of(name).is_some())
            {
                if self.is_routed(name) {
                    continue;
                }
                let is_wanted = self.reach.passes_variable(name)
                    || self.reach.opens_service(service, &value_of)
                    || self.is_named_in_files(name);
                if is_wanted && !self.reach.policy().hides_variable(name.as_ref()) {
                    names.visible.push(name.clone());
                } else {
                    variables.retain(|variable| variable.0 != **name);
                    names.hidden.push(name.clone());
                }
            }
        }
        for (name, value) in variables {
            let Some((name, text)) = name.to_str().zip(value.to_str()) else {
                continue;
            };
            let is_named = |pattern: &String| WildMatch::new(pattern).matches(name);
            if !TABLE.url_variables.iter().any(is_named) || self.reach.passes_variable(name) {
                continue;
            }
            let left = self.without_git_headers(name, text, &value_of);
            let bare = without_logins(&left, |host| self.reach.opens_url(host));
            if bare != text {
                names.hidden.push(name.into());
                *value = bare.into();
            }
        }
        names
    }

    /// The `value` of the variable `name`, without the headers for git that the job does not get.
    fn without_git_headers(&self, name: &str, value: &str, variable: Lookup) -> String {
        if name == "GIT_CONFIG_PARAMETERS" {
            // Each setting is `'KEY'='VALUE'` or `'KEY=VALUE'`, with a space before the next.
            let mut settings = Vec::from_iter(value.split_inclusive("' "));
            settings.retain(|setting| {
                let (key, header) = setting.split_once('=').unwrap_or_default();
                !self.hides_git_setting(key.trim_matches([' ', '\'']), header)
            });
            return settings.concat();
        }
        let number = name.strip_prefix("GIT_CONFIG_VALUE_");
        let key = number.and_then(|number| variable(&format!("GIT_CONFIG_KEY_{number}")));
        if key.is_some_and(|key| self.hides_git_setting(&key.to_string_lossy(), value)) {
            return String::new();
        }
        value.into()
    }

    fn hides_git_setting(&self, key: &str, value: &str) -> bool {
        let key = key.to_lowercase();
        if key == "http.extraheader" {
            return is_credential_header(value) && !self.reach.is_unlimited();
        }
        let url = key
            .strip_prefix("http.")
            .and_then(|it| it.strip_suffix(".extraheader"));
        url.is_some_and(|url| !self.reach.opens_url(url))
    }

    /// Whether an entry that the job sees refers to the variable `name`. Each of npm, yarn and Maven has a spelling of its own.
    fn is_named_in_files(&self, name: &str) -> bool {
        let spellings = ["${NAME}", "${NAME?}", "${NAME-", "${NAME:-", "${env.NAME}"];
        spellings
            .iter()
            .any(|it| self.visible_files.contains(&it.replace("NAME", name)))
    }

    /// A route decides what the job gets in its variable.
    fn is_routed(&self, name: &str) -> bool {
        let mut variables = self.reach.policy().routes().variables();
        variables.any(|variable| variable.as_str() == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::credentials::reach::tests::reach;

    fn left(policy: &str, visible_files: &str, given: &[&str]) -> Vec<String> {
        let split = |text: &&str| {
            text.split_once('=')
                .map(|(name, value)| (name.into(), value.into()))
        };
        let mut variables = Vec::from_iter(given.iter().filter_map(split));
        VariableScreen::new(reach(policy), visible_files.into()).apply(&mut variables);
        let join = |(name, value): &(OsString, OsString)| {
            format!("{}={}", name.display(), value.display())
        };
        variables.iter().map(join).collect()
    }

    #[test]
    fn a_key_passes_for_its_base_url_a_pass_rule_or_an_entry_that_names_it() {
        let given = [
            "OPENAI_API_KEY=k",
            "OPENAI_BASE_URL=https://llm.example.com/v1",
            "NPM_TOKEN=t",
            "MY_KEY=m",
        ];
        let [key, url, token, unknown] = given;
        assert_eq!(left("allow: [example.com]", "", &given), [url, unknown]);
        assert_eq!(
            left("allow: [llm.example.com:443]", "", &given),
            [key, url, unknown]
        );
        assert_eq!(
            left("env: { pass: ['NPM_*'] }", "", &given),
            [url, token, unknown]
        );
        assert_eq!(
            left("allow: []", "_authToken=${NPM_TOKEN}", &given),
            [url, token, unknown]
        );
        assert_eq!(
            left("env: { pass: ['*'], hide: [NPM_TOKEN] }", "", &given),
            [key, url, unknown]
        );
        assert_eq!(left("files: { mode: host }", "", &given), given);
    }

    #[test]
    fn a_header_for_git_is_only_for_a_listed_host() {
        let given = [
            "GIT_CONFIG_KEY_0=http.https://example.com/.extraHeader",
            "GIT_CONFIG_VALUE_0=Authorization: x",
        ];
        assert_eq!(left("allow: [example.com]", "", &given), given);
        assert_eq!(
            left("allow: []", "", &given),
            [given[0], "GIT_CONFIG_VALUE_0="]
        );
    }

    #[test]
    fn a_header_for_every_host_passes_only_if_it_is_no_credential() {
        let key = "GIT_CONFIG_KEY_0=http.extraHeader";
        let secret = [key, "GIT_CONFIG_VALUE_0=Authorization: x"];
        assert_eq!(
            left("allow: [example.com]", "", &secret),
            [key, "GIT_CONFIG_VALUE_0="]
        );
        assert_eq!(left("files: { mode: host }", "", &secret), secret);
        let plain = [key, "GIT_CONFIG_VALUE_0=X-Trace: x"];
        assert_eq!(left("allow: []", "", &plain), plain);

        let listed = "'http.https://example.com/.extraheader'='Authorization: x'";
        let given = format!(
            "GIT_CONFIG_PARAMETERS='http.extraHeader'='Cookie: a=b' 'user.name'='A B' 'http.https://b.test/.extraheader=A: b' {listed}"
        );
        assert_eq!(
            left("allow: [example.com]", "", &[&given]),
            [format!("GIT_CONFIG_PARAMETERS='user.name'='A B' {listed}")]
        );
    }

    #[test]
    fn an_index_url_keeps_its_login_only_for_a_listed_host() {
        let given = ["PIP_INDEX_URL=https://me:pw@example.com/simple"];
        assert_eq!(left("allow: [example.com]", "", &given), given);
        assert_eq!(
            left("allow: []", "", &given),
            ["PIP_INDEX_URL=https://example.com/simple"]
        );
    }
}
