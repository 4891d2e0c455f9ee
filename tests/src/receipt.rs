//! The receipt as a user's script reads it.
//!
//! These types are deliberately not fence's own, so that a change to the format fails a test. Every field
//! of version 1 is required, even one that may be null.

use std::net::IpAddr;
use std::path::Path;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Deserialize)]
pub struct Receipt {
    pub version: u32,
    pub mode: String,
    pub run: Run,
    pub platform: Platform,
    pub policy: Policy,
    pub denials: Vec<Denial>,
    pub allowed: Vec<Allowed>,
    pub events_lost: u64,
    pub denials_omitted: u64,
    pub limits: Vec<Limit>,
    /// The whole file, for fields beyond the fixed ones.
    #[serde(skip)]
    pub json: Value,
}

#[derive(Debug, Deserialize)]
pub struct Run {
    pub id: String,
    pub command: Vec<String>,
    pub started: Timestamp,
    #[serde(deserialize_with = "Option::deserialize")]
    pub ended: Option<Timestamp>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub exit_code: Option<i32>,
}

#[derive(Debug, Deserialize)]
pub struct Platform {
    pub os: String,
    pub kernel: String,
    pub dns: String,
}

#[derive(Debug, Deserialize)]
pub struct Policy {
    pub sources: Vec<Value>,
    pub allow: Vec<Value>,
    pub deny: Vec<Value>,
    pub proposed: Vec<Value>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Denial {
    pub kind: String,
    #[serde(deserialize_with = "Option::deserialize")]
    pub host: Option<String>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub address: Option<IpAddr>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub port: Option<u16>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub protocol: Option<String>,
    pub reason: String,
    pub command: Vec<String>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub pid: Option<u32>,
    pub count: u64,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Allowed {
    #[serde(deserialize_with = "Option::deserialize")]
    pub host: Option<String>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub address: Option<IpAddr>,
    pub port: u16,
    pub protocol: String,
    pub count: u64,
}

#[derive(Debug, Deserialize)]
pub struct Limit {
    pub id: String,
    pub text: String,
}

impl Receipt {
    #[track_caller]
    pub fn read(path: impl AsRef<Path>) -> Self {
        let text = std::fs::read_to_string(path).expect("read the receipt");
        let json: Value = serde_json::from_str(&text).expect("the receipt is JSON");
        match Self::deserialize(&json) {
            Ok(receipt) => Self { json, ..receipt },
            Err(error) => panic!("the receipt breaks version 1: {error}\n{text:.4000}"),
        }
    }

    /// The first denial of this host name or address, which must exist.
    #[track_caller]
    pub fn denial(&self, target: impl ToString) -> Denial {
        let target = target.to_string();
        let found = self.denials.iter().find(|row| {
            row.host.as_ref() == Some(&target)
                || row
                    .address
                    .is_some_and(|address| address.to_string() == target)
        });
        match found {
            Some(row) => row.clone(),
            None => panic!("no denial of {target} in {:#?}", self.denials),
        }
    }

    /// The first denial of this kind and reason, which must exist.
    #[track_caller]
    pub fn denial_for(&self, kind: &str, reason: &str) -> Denial {
        match self
            .denials
            .iter()
            .find(|row| row.kind == kind && row.reason == reason)
        {
            Some(row) => row.clone(),
            None => panic!("no {kind} denial for {reason} in {:#?}", self.denials),
        }
    }

    /// How many connections to this host were allowed.
    pub fn connections_to(&self, host: &str) -> u64 {
        let rows = self
            .allowed
            .iter()
            .filter(|row| row.host.as_deref() == Some(host));
        rows.map(|row| row.count).sum()
    }

    /// Every refusal that the receipt accounts for: recorded, omitted or lost.
    pub fn refusals(&self) -> u64 {
        let recorded: u64 = self.denials.iter().map(|row| row.count).sum();
        recorded + self.denials_omitted + self.events_lost
    }

    /// The text of this limit, which must be there.
    #[track_caller]
    pub fn limit(&self, id: &str) -> &str {
        match self.limits.iter().find(|limit| limit.id == id) {
            Some(limit) => &limit.text,
            None => panic!("no limit {id} in {:#?}", self.limits),
        }
    }

    pub fn has_limit(&self, id: &str) -> bool {
        self.limits.iter().any(|limit| limit.id == id)
    }
}
