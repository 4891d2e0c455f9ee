//! What an attachment tells the host while it runs: systemd's watchdog and status line, the metrics
//! file, and the last good policy.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fence_core::printable::{printable, shown};
use fence_core::receipt::{Mode, to_json};
use fence_core::warning::Warning;

use super::metrics::{self, Figures, Stage};
use crate::os::log_opener::LogOpener;
use crate::os::service::{self, Manager};
use crate::session::live::parts::Live;

const INTERVAL: Duration = Duration::from_secs(2);
/// The metrics are rewritten this often even with no change, so that the file's age shows a killed run.
const METRICS_MAX_AGE: Duration = Duration::from_secs(30);

pub struct Upkeep {
    pub live: Live,
    pub opener: Rc<LogOpener>,
    pub manager: Option<Rc<Manager>>,
    pub metrics: Option<PathBuf>,
    pub last_good: Option<PathBuf>,
    /// What each file was last given, and when.
    pub written: RefCell<HashMap<PathBuf, (String, Instant)>>,
}

impl Upkeep {
    /// Brings everything up to date, and tells systemd that the unit has started.
    pub async fn report_ready(&self) -> Result<()> {
        self.update(Stage::Running).await;
        if let Some(manager) = &self.manager {
            manager.notify(b"READY=1")?;
        }
        Ok(())
    }

    pub async fn keep_up(&self) -> Infallible {
        if self.manager.is_none() && self.metrics.is_none() && self.last_good.is_none() {
            return std::future::pending().await;
        }
        let interval = service::watchdog_timeout().map_or(INTERVAL, |it| INTERVAL.min(it / 3));
        loop {
            let _ = tokio::time::timeout(interval, self.live.policy.changed()).await;
            self.update(Stage::Running).await;
        }
    }

    pub async fn update(&self, stage: Stage) {
        if let Some(manager) = &self.manager {
            // If it is not listening, the watchdog will say so.
            let _ = manager.notify(format!("WATCHDOG=1\nSTATUS={}", self.status(stage)).as_bytes());
        }
        if let Some(path) = &self.last_good
            && self.live.policy.mistake.borrow().is_none()
        {
            self.write(path, to_json(&self.live.policy.loaded()), Duration::MAX)
                .await;
        }
        if let Some(path) = &self.metrics {
            self.write(path, self.metrics(stage), METRICS_MAX_AGE).await;
        }
    }

    fn status(&self, stage: Stage) -> String {
        let status = self.live.fence.peek(|recorder| {
            let id = &recorder.receipt().run.id;
            let denials: u64 = recorder.tally.counts().map(|(_, count)| count).sum();
            match (stage, recorder.receipt().mode) {
                (Stage::Running, Mode::Enforce) => {
                    format!("Enforcing as run {id}; denials: {denials}")
                }
                (Stage::Running, Mode::Audit) => {
                    format!("Auditing as run {id}; would-be denials: {denials}")
                }
                (Stage::Left, _) => format!(
                    "Still fenced, with no resolver, until the next start or `fence detach {id}`"
                ),
                (Stage::Detached, _) => "Detached".into(),
            }
        });
        match &*self.live.policy.mistake.borrow() {
            Some(mistake) => format!(
                "{status}; the policy file is not in force: {}",
                printable(mistake)
            ),
            None => status,
        }
    }

    fn metrics(&self, stage: Stage) -> String {
        self.live.fence.peek(|recorder| {
            let figures = Figures {
                receipt: recorder.receipt(),
                denials: &recorder.tally,
                has_policy_mistake: self.live.policy.mistake.borrow().is_some(),
            };
            metrics::render(figures.receipt.run.name.as_deref(), stage, Some(figures))
        })
    }

    /// A failure is reported, and the fence goes on.
    async fn write(&self, path: &Path, contents: String, max_age: Duration) {
        let is_current =
            |(text, at): &(String, Instant)| *text == contents && at.elapsed() < max_age;
        if self.written.borrow().get(path).is_some_and(is_current) {
            return;
        }
        let written = self.opener.replace(path, contents.clone()).await;
        self.written
            .borrow_mut()
            .insert(path.into(), (contents, Instant::now()));
        if let Err(error) = written.with_context(|| format!("cannot write {}", shown(path))) {
            self.live.fence.warn(Warning::Notice(format!("{error:#}")));
        }
    }
}
