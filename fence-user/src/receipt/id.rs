//! The name of a run.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const MAX_LEN: usize = 32;
const TO_THE_SECOND: &str = "%Y%m%d-%H%M%S";

/// A run's name, such as `20260314-092653-589k7f2x`: the time in UTC to the millisecond, then five
/// random characters. Ids sort by age, and are safe as file and cgroup names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "a run id is up to {MAX_LEN} digits, lower-case letters and hyphens; `fence ps` lists them"
)]
pub struct InvalidRunId;

impl RunId {
    pub fn new() -> Self {
        Self::at(Timestamp::now())
    }

    pub(super) fn at(time: Timestamp) -> Self {
        let (second, millis) = (time.strftime(TO_THE_SECOND), time.subsec_millisecond());
        let mut id = format!("{second}-{millis:03}");
        id.extend((0..5).map(|_| fastrand::digit(36)));
        Self(id)
    }

    /// When the id was made, to the second; `None` if fence did not make it.
    pub(super) fn time(&self) -> Option<Timestamp> {
        let (second, _) = self.0.rsplit_once('-')?;
        let civil = DateTime::strptime(TO_THE_SECOND, second).ok()?;
        Offset::UTC.to_timestamp(civil).ok()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl FromStr for RunId {
    type Err = InvalidRunId;

    fn from_str(text: &str) -> Result<Self, InvalidRunId> {
        let legal = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'-');
        if (1..=MAX_LEN).contains(&text.len()) && text.bytes().all(legal) {
            Ok(Self(text.to_owned()))
        } else {
            Err(InvalidRunId)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_parse_sort_by_age_and_tell_their_time() {
        let at = |millis| RunId::at(Timestamp::from_millisecond(millis).unwrap());
        let id = at(1_800_000_000_009);
        assert_eq!(id.to_string().parse::<RunId>().unwrap(), id);
        assert!(id < at(1_800_000_000_010));
        assert_eq!(id.time().unwrap().as_second(), 1_800_000_000);
    }

    #[test]
    fn an_id_is_never_a_path() {
        for text in ["", "..", "a/b", "A", "a\n", &"a".repeat(33)] {
            assert!(text.parse::<RunId>().is_err(), "{text:?}");
        }
    }
}
