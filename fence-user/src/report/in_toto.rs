//! A run as an in-toto statement with the `runtime-trace` predicate, for another tool to sign.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fence_core::policy::trust::sha256;
use fence_core::printable::shown;
use fence_core::receipt::{LimitId, Mode, Receipt, to_json};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const STATEMENT: &str = "https://in-toto.io/Statement/v1";
const RUNTIME_TRACE: &str = "https://in-toto.io/attestation/runtime-trace/v0.1";

/// `subjects` are the files that the statement is about. With none, it is about the receipt.
pub fn statement(receipt: &Receipt, subjects: &[PathBuf]) -> Result<String> {
    let run = &receipt.run;
    ensure!(
        run.ended.is_some(),
        "run {} has not ended, so its record may not be all that it did: make the statement afterwards",
        run.id
    );
    for id in [LimitId::RecordsDisagree, LimitId::EventsMissing] {
        if let Some(limit) = receipt.limit(id) {
            anyhow::bail!(
                "no statement is made of a record that is in doubt: {}",
                limit.text
            );
        }
    }
    let mut subjects: Vec<_> = subjects
        .iter()
        .map(|path| subject(path))
        .collect::<Result<_>>()?;
    if subjects.is_empty() {
        let digest = sha256(to_json(receipt).as_bytes());
        subjects.push(json!({ "name": "receipt.json", "digest": { "sha256": digest } }));
    }
    Ok(to_json(&json!({
        "_type": STATEMENT,
        "subject": subjects,
        "predicateType": RUNTIME_TRACE,
        "predicate": {
            "monitor": {
                "type": format!("pkg:generic/fence@{}", receipt.platform.fence.as_deref().unwrap_or("unknown")),
                "configSource": {},
                "tracePolicy": { "mode": receipt.mode, "policy": receipt.policy, "limits": receipt.limits },
            },
            "monitoredProcess": {
                "hostID": receipt.platform.machine,
                "type": "urn:fence:run",
                "event": run.id,
            },
            "monitorLog": { "process": [run], "network": network(receipt) },
            "metadata": { "buildStartedOn": run.started, "buildFinishedOn": run.ended },
        },
    })))
}

/// The receipt's rows, each with its verdict, and last a count of what has no row.
fn network(receipt: &Receipt) -> Vec<Value> {
    let with_verdict = |mut row: Value, verdict: &str| {
        row["verdict"] = verdict.into();
        row
    };
    let mut rows = Vec::new();
    for row in &receipt.allowed {
        rows.push(with_verdict(json!(row), "allowed"));
    }
    for row in &receipt.denials {
        let attempt = &row.attempt;
        let was_let_through =
            attempt.audited || receipt.mode == Mode::Audit && !attempt.kind.is_of_a_route();
        rows.push(with_verdict(
            json!(row),
            if was_let_through { "audited" } else { "denied" },
        ));
    }
    if receipt.has_unlisted_traffic() {
        rows.push(json!({
            "verdict": "unrecorded",
            "allowed_omitted": receipt.allowed_omitted,
            "denials_omitted": receipt.denials_omitted,
            "events_lost": receipt.events_lost,
        }));
    }
    rows
}

fn subject(path: &Path) -> Result<Value> {
    let digest =
        digest_of(path).with_context(|| format!("cannot read --subject {}", shown(path)))?;
    Ok(json!({ "name": path.to_string_lossy(), "digest": { "sha256": digest } }))
}

fn digest_of(path: &Path) -> std::io::Result<String> {
    let mut file = File::open(path)?;
    let mut hasher = Sha256::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => {
                return Ok(hasher
                    .finalize()
                    .iter()
                    .map(|byte| format!("{byte:02x}"))
                    .collect());
            }
            read => hasher.update(&buffer[..read]),
        }
    }
}
