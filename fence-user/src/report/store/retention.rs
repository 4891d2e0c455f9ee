//! How long runs stay in the store, and the pruning of the others.

use std::fmt;
use std::io::{BufReader, ErrorKind};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use fence_core::printable::shown;
use fence_core::receipt::{RunFile, to_json};
use fence_wire::RunId;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::runs::{StoredRuns, open};
use crate::held::Held;
use crate::os::owner;

const FILE: &str = "retention.json";

/// The newest runs are kept whatever they did. Older ones are kept if they reached a host, and longest if
/// they had a denial.
#[derive(Serialize, Deserialize)]
#[serde(default)]
pub struct Retention {
    all: Quota,
    reached: Quota,
    denied: Quota,
}

#[derive(Serialize, Deserialize)]
struct Quota {
    runs: u32,
    days: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Tier {
    All,
    Reached,
    Denied,
}

/// The value of `--keep`, such as `denied=5000` or `all=7d`.
#[derive(Clone)]
pub struct Setting(Tier, Amount);

#[derive(Clone)]
enum Amount {
    Runs(u32),
    Days(u32),
}

impl Default for Retention {
    fn default() -> Self {
        let quota = |runs, days| Quota { runs, days };
        Self {
            all: quota(500, 30),
            reached: quota(500, 90),
            denied: quota(1000, 365),
        }
    }
}

impl Retention {
    pub fn load(state_dir: &Path) -> Result<Self> {
        let path = state_dir.join(FILE);
        let read = || match open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            file => anyhow::Ok(serde_json::from_reader(BufReader::new(file?))?),
        };
        read().with_context(|| {
            format!(
                "cannot read {}, so no run is pruned: mend or remove it",
                shown(&path)
            )
        })
    }

    pub fn set(&mut self, Setting(tier, amount): Setting) {
        let quota = self.quota(tier);
        match amount {
            Amount::Runs(runs) => quota.runs = runs,
            Amount::Days(days) => quota.days = days,
        }
    }

    pub fn save(&self, state_dir: &Path) -> Result<()> {
        let save = || {
            owner::create_dir_all(state_dir)?;
            owner::replace(&state_dir.join(FILE), to_json(self).as_bytes(), None)
        };
        save().with_context(|| format!("cannot save the setting in {}", shown(state_dir)))
    }

    /// Counts a run of this age against `tier`, if that has room for it.
    fn admit(&mut self, tier: Tier, age: jiff::SignedDuration) -> bool {
        let quota = self.quota(tier);
        let fits = quota.runs > 0 && age.as_hours() < i64::from(quota.days) * 24;
        if fits {
            quota.runs -= 1;
        }
        fits
    }

    fn quota(&mut self, tier: Tier) -> &mut Quota {
        match tier {
            Tier::All => &mut self.all,
            Tier::Reached => &mut self.reached,
            Tier::Denied => &mut self.denied,
        }
    }
}

/// Removes the runs that no tier has room for, unless they are still running or hold changes. The
/// next run retries whatever cannot be removed now.
pub fn prune_runs(state_dir: &Path) {
    let Ok(mut room) = Retention::load(state_dir) else {
        return;
    };
    let runs = StoredRuns::of(state_dir);
    let now = Timestamp::now();
    let holding = Held::ids(state_dir);
    for (id, started) in runs.list().unwrap_or_default() {
        let age = now.duration_since(started);
        if room.admit(Tier::All, age) || holding.contains(&id) {
            continue;
        }
        let tier = match marked_tier(&runs, &id) {
            Some(tier) => tier,
            None if runs.is_live(&id) => continue,
            None => read_and_mark(&runs, &id),
        };
        let is_kept = match tier {
            Tier::Denied => room.admit(Tier::Denied, age) || room.admit(Tier::Reached, age),
            Tier::Reached => room.admit(Tier::Reached, age),
            Tier::All => false,
        };
        if !is_kept {
            runs.remove(&id);
        }
    }
}

/// The tier that an earlier pruning found for the run.
fn marked_tier(runs: &StoredRuns, id: &RunId) -> Option<Tier> {
    if runs.path(id, RunFile::DeniedMark).exists() {
        Some(Tier::Denied)
    } else if runs.path(id, RunFile::ReachedMark).exists() {
        Some(Tier::Reached)
    } else {
        None
    }
}

/// Reads a run to find its tier, and leaves a mark so that it need not be read again.
fn read_and_mark(runs: &StoredRuns, id: &RunId) -> Tier {
    let (tier, mark) = match runs.read(id) {
        Ok(receipt) if !receipt.is_clean() || !receipt.protected_paths_changed.is_empty() => {
            (Tier::Denied, RunFile::DeniedMark)
        }
        Ok(receipt) if !receipt.allowed.is_empty() => (Tier::Reached, RunFile::ReachedMark),
        // It may be from a later release, and have denials.
        Err(_) if runs.has_record(id) => (Tier::Denied, RunFile::DeniedMark),
        _ => return Tier::All,
    };
    let _ = owner::create_new(&runs.path(id, mark));
    tier
}

impl FromStr for Setting {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "write all, reached or denied, then =, then a number of runs or of days, as in denied=5000 or all=7d";
        let (tier, amount) = text.split_once('=').context(FORM)?;
        let tier = match tier {
            "all" => Tier::All,
            "reached" => Tier::Reached,
            "denied" => Tier::Denied,
            _ => bail!(FORM),
        };
        let amount = match amount.strip_suffix('d') {
            Some(days) => days.parse().map(Amount::Days),
            None => amount.parse().map(Amount::Runs),
        };
        Ok(Self(tier, amount.ok().context(FORM)?))
    }
}

impl fmt::Display for Retention {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            all,
            reached,
            denied,
        } = self;
        write!(
            f,
            "Kept: the newest {} runs for {} days, {} more that reached a host for {} days, and {} more with a denial for {} days.",
            all.runs, all.days, reached.runs, reached.days, denied.runs, denied.days
        )
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use jiff::SignedDuration;
    use serde_json::{Value, json};

    use super::*;
    use crate::held::{About, Mode};
    use crate::run_id::id_at;

    struct Store(tempfile::TempDir);

    impl Store {
        fn new() -> Self {
            Self(tempfile::tempdir().unwrap())
        }

        fn runs(&self) -> StoredRuns {
            StoredRuns::of(self.0.path())
        }

        /// Adds a run that keeps only these of the sample's lists.
        fn add(&self, days: i64, lists: &[&str]) -> RunId {
            let id = id_at(Timestamp::now() - SignedDuration::from_hours(days * 24));
            let mut receipt: Value =
                serde_json::from_str(include_str!("../../../tests/samples/receipt-v1.json"))
                    .unwrap();
            for list in ["denials", "allowed"]
                .into_iter()
                .filter(|it| !lists.contains(it))
            {
                receipt[list] = json!([]);
            }
            let runs = self.runs();
            fs::create_dir_all(runs.directory()).unwrap();
            fs::write(runs.path(&id, RunFile::Receipt), to_json(&receipt)).unwrap();
            fs::write(runs.path(&id, RunFile::Events), "").unwrap();
            id
        }

        /// Prunes, and tells which of `ids` are left.
        fn kept<const N: usize>(&self, ids: [&RunId; N]) -> [bool; N] {
            prune_runs(self.0.path());
            ids.map(|id| self.runs().has_record(id))
        }
    }

    #[test]
    fn a_string_of_empty_runs_displaces_only_other_empty_runs() {
        let store = Store::new();
        let [empty, reached, denied] =
            [&[][..], &["allowed"], &["denials"]].map(|it| store.add(2, it));
        let live = store.add(1000, &[]);
        let lock = open(&store.runs().path(&live, RunFile::Events)).unwrap();
        lock.lock().unwrap();
        let notes = store.0.path().join("runs/notes.json");
        fs::write(&notes, "").unwrap();
        assert_eq!(store.kept([&empty]), [true]);
        let newer = Vec::from_iter((0..500).map(|_| store.add(1, &[])));
        for _ in 0..2 {
            assert_eq!(
                store.kept([&empty, &reached, &denied, &live]),
                [false, true, true, true]
            );
        }
        assert_eq!(store.kept([&newer[0], &newer[499]]), [true; 2]);
        assert!(notes.exists());
    }

    #[test]
    fn a_run_stays_for_as_long_as_it_holds_changes() {
        let store = Store::new();
        let ancient = store.add(1000, &[]);
        let about = About::new(Path::new("/project"), Mode::Copy);
        let held = Held::create(store.0.path(), &ancient, about).unwrap();
        assert_eq!(store.kept([&ancient]), [true]);
        held.remove().unwrap();
        assert_eq!(store.kept([&ancient]), [false]);
    }

    #[test]
    fn each_tier_has_its_own_age_and_leaves_no_file_behind() {
        for (lists, days) in [(&[][..], 30), (&["allowed"], 90), (&["denials"], 365)] {
            let store = Store::new();
            let [young, old] = [days - 1, days + 1].map(|age| store.add(age, lists));
            assert_eq!(store.kept([&young, &old]), [true, false]);
            let files = fs::read_dir(store.runs().directory()).unwrap().flatten();
            assert!(files.into_iter().all(|it| {
                it.file_name()
                    .to_str()
                    .unwrap()
                    .starts_with(&young.to_string())
            }));
        }
    }

    #[test]
    fn the_users_setting_applies_and_a_damaged_one_prunes_nothing() {
        let store = Store::new();
        let [newest, second, third] = [1, 2, 3].map(|age| store.add(age, &["denials"]));
        let mut retention = Retention::default();
        for setting in ["all=1", "reached=0d", "denied=1"] {
            retention.set(setting.parse().unwrap());
        }
        fs::write(store.0.path().join(FILE), "{").unwrap();
        let ancient = store.add(1000, &[]);
        assert_eq!(store.kept([&ancient]), [true]);
        retention.save(store.0.path()).unwrap();
        assert_eq!(store.kept([&newest, &second, &third]), [true, true, false]);
    }
}
