//! The text of `--metrics`, for Prometheus's textfile collector. docs/fleet.md describes each metric.

use std::fmt::{self, Write};

use fence_core::printable::printable;
use fence_core::receipt::{Mode, Receipt};

use crate::record::Tally;

/// How far an attachment has got.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Running,
    /// Its run has ended, and left the fence in place.
    Left,
    Detached,
}

/// What is known of a run that is going on, or just ending.
pub struct Figures<'a> {
    pub receipt: &'a Receipt,
    pub denials: &'a Tally,
    pub has_policy_mistake: bool,
}

struct Metrics<'a> {
    text: String,
    /// The label that tells the attachments of one machine apart.
    name: &'a str,
}

pub fn render(name: Option<&str>, stage: Stage, figures: Option<Figures>) -> String {
    let mut metrics = Metrics {
        text: String::new(),
        name: name.unwrap_or_default(),
    };
    let help = "Whether the kernel has the fence.";
    metrics.gauge("fence_attached", help, &[], stage != Stage::Detached);
    let help = "Whether its resolver and its record are running.";
    metrics.gauge("fence_running", help, &[], stage == Stage::Running);
    if let Some(figures) = figures {
        metrics.add_figures(&figures);
    }
    metrics.text
}

impl Metrics<'_> {
    fn add_figures(&mut self, figures: &Figures) {
        let receipt = figures.receipt;
        let mode = match receipt.mode {
            Mode::Audit => "audit",
            Mode::Enforce => "enforce",
        };
        let labels = [
            ("mode", mode),
            (
                "policy_digest",
                receipt.policy.digest.as_deref().unwrap_or_default(),
            ),
            (
                "version",
                receipt.platform.fence.as_deref().unwrap_or_default(),
            ),
        ];
        self.gauge(
            "fence_info",
            "The mode, the policy and the release.",
            &labels,
            true,
        );
        let help = "Whether the policy could not be used when it was last read.";
        self.gauge("fence_policy_stale", help, &[], figures.has_policy_mistake);

        let help = "Attempts that were refused, or in an audit would have been.";
        self.describe("fence_denials_total", "counter", help);
        let mut of_others = 0;
        for (origin, count) in figures.denials.counts() {
            match origin {
                Some(origin) => self.sample(
                    "fence_denials_total",
                    &[(origin.key(), origin.pattern())],
                    count,
                ),
                None => of_others = count,
            }
        }
        self.sample("fence_denials_total", &[], of_others);
        let help = "Events that the kernel could not deliver.";
        self.describe("fence_events_lost_total", "counter", help);
        self.sample("fence_events_lost_total", &[], receipt.events_lost);
    }

    fn gauge(&mut self, metric: &str, help: &str, labels: &[(&str, &str)], value: bool) {
        self.describe(metric, "gauge", help);
        self.sample(metric, labels, value.into());
    }

    fn describe(&mut self, metric: &str, kind: &str, help: &str) {
        self.text += &format!("# HELP {metric} {help}\n# TYPE {metric} {kind}\n");
    }

    fn sample(&mut self, metric: &str, labels: &[(&str, &str)], value: u64) {
        self.text += &format!("{metric}{{name={}", Quoted(self.name));
        for (label, text) in labels {
            self.text += &format!(",{label}={}", Quoted(text));
        }
        self.text += &format!("}} {value}\n");
    }
}

/// A label's value, which may be a name that a container's owner chose.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        f.write_str(&printable(self.0).replace('\\', "\\\\").replace('"', "\\\""))?;
        f.write_char('"')
    }
}
