//! The DURATION of `--timeout` and `--since`.

use std::time::Duration;

use anyhow::{Context, Result};
use fence_core::receipt::Time;
use jiff::{Span, SpanRelativeTo, Timestamp};

pub fn parse(text: &str) -> Result<Duration> {
    let days = SpanRelativeTo::days_are_24_hours();
    let signed = text.parse::<Span>().and_then(|span| span.to_duration(days));
    let duration = signed.ok().and_then(|it| Duration::try_from(it).ok());
    duration
        .filter(|it| !it.is_zero())
        .context("give a number above zero and a unit, as in 90s, 15m, 8h or 7d")
}

/// The time that was `text` ago.
pub fn parse_ago(text: &str) -> Result<Time> {
    let time = Timestamp::now().checked_sub(parse(text)?);
    Ok(time.unwrap_or(Timestamp::UNIX_EPOCH).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_a_unit_and_a_length() {
        let seconds = |text| parse(text).ok().map(|it| it.as_secs());
        assert_eq!(
            ["90s", "15m", "8h", "7d", "1h30m"].map(seconds),
            [90, 900, 28_800, 604_800, 5400].map(Some)
        );
        assert_eq!(["90", "0s", "-5m", "1 month", ""].map(seconds), [None; 5]);
    }
}
