//! Finds cargo's registries. It has no stable command for that, so this reads its home directory.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use url::Url;

use super::user_tools::{Urls, UserTools, text_of};

/// Cargo's name for its built-in source.
const DEFAULT_SOURCE: &str = "crates-io";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    source: BTreeMap<String, Entry>,
    registries: BTreeMap<String, Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Entry {
    #[serde(alias = "registry")]
    index: Option<String>,
    replace_with: Option<String>,
}

/// The `config.json` of an index, as cargo caches it.
#[derive(Deserialize)]
struct IndexConfig {
    dl: String,
}

pub(super) fn registries(tools: &UserTools) -> Urls {
    let Some(home) = tools.path_from("CARGO_HOME", ".cargo") else {
        return Urls::new();
    };
    let file = ["config", "config.toml"]
        .iter()
        .map(|name| home.join(name))
        .find(|file| file.exists());
    let config: Config = toml::from_str(&text_of(file)).unwrap_or_default();

    let replacement = |name: &&str| config.source.get(*name)?.replace_with.as_deref();
    let chain = std::iter::successors(Some(DEFAULT_SOURCE), replacement);
    let main = chain
        .take(config.source.len() + 1)
        .last()
        .unwrap_or(DEFAULT_SOURCE);
    let entries = config
        .source
        .get_key_value(main)
        .into_iter()
        .chain(&config.registries);
    let mut urls: Urls = entries
        .filter_map(|(name, entry)| Some((entry.index.clone()?, format!("registry {name}"))))
        .collect();
    for name in tools.context.env.keys().filter_map(|name| name.to_str()) {
        if name.starts_with("CARGO_REGISTRIES_")
            && name.ends_with("_INDEX")
            && let Some(url) = tools.variable(name)
        {
            urls.push((url, name.into()));
        }
    }

    // Only the cache knows where downloads come from, and where the built-in index is.
    for (host, downloads) in cached_indexes(&home) {
        let is_configured = urls
            .iter()
            .any(|(url, _)| Url::parse(url).is_ok_and(|url| url.host_str() == Some(&host)));
        if !is_configured && main == DEFAULT_SOURCE {
            urls.push((
                format!("https://{host}"),
                "an index that it has used".into(),
            ));
        }
        if is_configured || main == DEFAULT_SOURCE {
            urls.push((downloads, format!("downloads for {host}")));
        }
    }
    urls
}

/// Each cached index's host, with the URL of its downloads.
fn cached_indexes(home: &Path) -> impl Iterator<Item = (String, String)> {
    let entries = home
        .join("registry/index")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    entries.filter_map(|entry| {
        let config: IndexConfig =
            serde_json::from_str(&text_of(Some(entry.path().join("config.json")))).ok()?;
        // The directory is named HOST-HASH.
        Some((
            entry.file_name().to_str()?.rsplit_once('-')?.0.into(),
            config.dl,
        ))
    })
}
