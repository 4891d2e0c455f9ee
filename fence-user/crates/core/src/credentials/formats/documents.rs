//! Formats in JSON or YAML. What is left is written as JSON, which a YAML reader takes too.

use serde_json::{Map, Value};

use crate::credentials::reach::ServiceHost;
use crate::credentials::sieve::{Owner, Sieve};

/// Keys whose value is a credential.
const SECRET_KEYS: [&str; 10] = [
    "auth",
    "identitytoken",
    "job_token",
    "npmAuthIdent",
    "npmAuthToken",
    "oauth2_refresh_token",
    "oauth_token",
    "password",
    "registrytoken",
    "token",
];
/// Keys that give the URL which the credential beside them is for.
const URL_KEYS: [&str; 2] = ["npmRegistryServer", "url"];

pub fn keyed_by_host(text: &str, sieve: &mut Sieve) -> Option<String> {
    let mut document = parse(text)?;
    sift(&mut document, sieve);
    serde_json::to_string_pretty(&document).ok()
}

/// A user stays if a context joins it with a cluster that the job may reach.
pub fn kubeconfig(text: &str, sieve: &mut Sieve) -> Option<String> {
    let mut document = parse(text)?;
    let list = |key: &str| document[key].as_array().cloned().unwrap_or_default();
    let clusters = list("clusters");
    let contexts = list("contexts");
    let servers_of = |user: &Value| {
        let all = contexts.iter().map(|it| &it["context"]);
        let uses = all.filter(|it| it["user"] == user["name"]);
        let used = uses.filter_map(|it| {
            clusters
                .iter()
                .find(|cluster| cluster["name"] == it["cluster"])
        });
        Vec::from_iter(used.filter_map(|it| it["cluster"]["server"].as_str()))
    };
    if let Some(users) = document.get_mut("users").and_then(Value::as_array_mut) {
        users.retain(|user| {
            let mut owners = servers_of(user)
                .into_iter()
                .map(Owner::At)
                .chain([Owner::Unknown]);
            let is_open = owners.any(|owner| sieve.is_open(owner));
            if !is_open {
                let files = ["client-key", "tokenFile"].map(|key| user["user"][key].as_str());
                sieve
                    .key_files
                    .extend(files.into_iter().flatten().map(Into::into));
            }
            sieve.note(is_open)
        });
    }
    serde_json::to_string_pretty(&document).ok()
}

fn parse(text: &str) -> Option<Value> {
    serde_saphyr::from_str(text).ok()
}

fn sift(value: &mut Value, sieve: &mut Sieve) {
    match value {
        Value::Array(items) => {
            for item in items {
                sift(item, sieve);
            }
        }
        Value::Object(object) => sift_object(object, sieve),
        _ => {}
    }
}

fn sift_object(object: &mut Map<String, Value>, sieve: &mut Sieve) {
    let url = URL_KEYS.iter().find_map(|key| object.get(*key)?.as_str());
    let url = url.map(str::to_owned);
    object.retain(|key, value| {
        if names_host(key, sieve) {
            return sieve.keeps(Owner::At(key));
        }
        let is_set = value.as_str().is_some_and(|text| !text.is_empty());
        if !(is_set && SECRET_KEYS.contains(&key.as_str())) {
            sift(value, sieve);
            return true;
        }
        sieve.keeps(match &url {
            Some(url) => Owner::At(url),
            None if key.starts_with("npm") => Owner::Service("npm"),
            None => Owner::Unknown,
        })
    });
}

/// A single word is a setting's name, unless the list has a host of that name.
fn names_host(key: &str, sieve: &Sieve) -> bool {
    ServiceHost::parse(key).is_some_and(|to| key.contains(['.', ':']) || sieve.reach.lists(&to))
}
