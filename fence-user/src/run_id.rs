//! Run ids, such as `20260314-092653-589k7f2x`: the time in UTC to the millisecond, then five random
//! characters. They sort by age.

use fence_wire::RunId;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

const TO_THE_SECOND: &str = "%Y%m%d-%H%M%S";

pub fn new_run_id() -> RunId {
    id_at(Timestamp::now())
}

pub fn id_at(time: Timestamp) -> RunId {
    let second = time.strftime(TO_THE_SECOND);
    let millis = time.subsec_millisecond();
    let mut id = format!("{second}-{millis:03}");
    id.extend((0..5).map(|_| fastrand::digit(36)));
    id.parse().expect("a time and digits make an id")
}

/// The one of `ids` that starts with `typed`. Fails if there are several.
pub fn by_prefix(typed: &str, ids: impl Iterator<Item = RunId>) -> anyhow::Result<Option<RunId>> {
    let mut matching = ids.filter(|id| !typed.is_empty() && id.to_string().starts_with(typed));
    let Some(one) = matching.next() else {
        return Ok(None);
    };
    if let Some(other) = matching.find(|other| *other != one) {
        anyhow::bail!(
            "several runs start with {typed:?}, such as {one} and {other}: give more of the id"
        );
    }
    Ok(Some(one))
}

/// When `id` was made, to the second; `None` if fence did not make it.
pub fn time_of(id: &RunId) -> Option<Timestamp> {
    let text = id.to_string();
    let civil = DateTime::strptime(TO_THE_SECOND, text.rsplit_once('-')?.0).ok()?;
    Offset::UTC.to_timestamp(civil).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_parse_sort_by_age_and_tell_their_time() {
        let at = |millis| id_at(Timestamp::from_millisecond(millis).unwrap());
        let id = at(1_800_000_000_009);
        assert_eq!(id.to_string().parse::<RunId>().unwrap(), id);
        assert!(id < at(1_800_000_000_010));
        assert_eq!(time_of(&id).unwrap().as_second(), 1_800_000_000);
    }
}
