//! Sets of ports.

use std::fmt;
use std::ops::RangeInclusive;

use super::error::{PolicyError, policy_error, quoted};
use crate::net::Protocol;

/// Where UDP's ports start on the number line that both protocols share. The gap above TCP's
/// keeps a span from running across the two.
const UDP_BASE: u32 = 1 << 17;

/// Every port that a connection can go to.
pub(super) const EVERY_PORT: RangeInclusive<u16> = 1..=u16::MAX;

/// A set of (protocol, port).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ports {
    /// Half-open spans in order. No two touch, so equal sets compare equal.
    spans: Vec<(u32, u32)>,
}

impl Ports {
    /// Ports 1 to 65535 of both protocols.
    pub fn all() -> Self {
        Self::range(Protocol::Tcp, EVERY_PORT).with_udp()
    }

    pub fn range(protocol: Protocol, ports: RangeInclusive<u16>) -> Self {
        if ports.is_empty() {
            return Self::default();
        }
        let start = point(protocol, *ports.start());
        let end = point(protocol, *ports.end()) + 1;
        Self {
            spans: vec![(start, end)],
        }
    }

    pub fn one(protocol: Protocol, port: u16) -> Self {
        Self::range(protocol, port..=port)
    }

    pub fn contains(&self, protocol: Protocol, port: u16) -> bool {
        let point = point(protocol, port);
        let index = self.spans.partition_point(|&(_, end)| end <= point);
        self.spans.get(index).is_some_and(|span| span.0 <= point)
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut union = self.clone();
        union.add(other);
        union
    }

    pub fn minus(&self, other: &Self) -> Self {
        let mut spans = Vec::new();
        for &(mut start, end) in &self.spans {
            let first = other.spans.partition_point(|hole| hole.1 <= start);
            for hole in other.spans[first..].iter().take_while(|hole| hole.0 < end) {
                if start < hole.0 {
                    spans.push((start, hole.0));
                }
                start = hole.1;
            }
            if start < end {
                spans.push((start, end));
            }
        }
        Self { spans }
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.minus(&self.minus(other))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        !self.intersection(other).is_empty()
    }

    /// The set as the fewest ranges, TCP first.
    pub fn ranges(&self) -> impl Iterator<Item = (Protocol, RangeInclusive<u16>)> {
        self.spans.iter().map(|&(start, end)| {
            let protocol = if start < UDP_BASE {
                Protocol::Tcp
            } else {
                Protocol::Udp
            };
            // The casts drop the protocol's bit.
            (protocol, start as u16..=(end - 1) as u16)
        })
    }

    /// Adds `other` in place.
    pub fn add(&mut self, other: &Self) {
        for &(start, end) in &other.spans {
            let first = self.spans.partition_point(|span| span.1 < start);
            let last = self.spans.partition_point(|span| span.0 <= end);
            let merged = self.spans[first..last]
                .iter()
                .fold((start, end), |a, b| (a.0.min(b.0), a.1.max(b.1)));
            self.spans.splice(first..last, [merged]);
        }
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.minus(other).is_empty()
    }

    /// This set, with each of its ports on UDP too.
    pub(super) fn with_udp(&self) -> Self {
        let mut both = self.clone();
        for (_, ports) in self.ranges() {
            both.add(&Self::range(Protocol::Udp, ports));
        }
        both
    }

    /// Reads `PORT[-PORT][/udp]`.
    pub(super) fn parse(text: &str) -> Result<Self, PolicyError> {
        let (range, protocol) = split_protocol(text);
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let number = |text: &str| {
            let digits = Some(text.trim()).filter(|t| t.bytes().all(|b| b.is_ascii_digit()));
            digits?.parse::<u16>().ok().filter(|&port| port != 0)
        };
        match (number(first), number(last)) {
            (Some(first), Some(last)) if first <= last => Ok(Self::range(protocol, first..=last)),
            _ => Err(policy_error!(
                "{} is not a port; write a number from 1 to 65535, a rising range such as \
                 8000-8100, or 123/udp",
                quoted(text)
            )),
        }
    }

    /// Each range as `PORT[-PORT][/udp]`.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        self.ranges().map(|(protocol, ports)| {
            let suffix = match protocol {
                Protocol::Tcp => "",
                Protocol::Udp => "/udp",
            };
            match ports.into_inner() {
                (first, last) if first == last => format!("{first}{suffix}"),
                (first, last) => format!("{first}-{last}{suffix}"),
            }
        })
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.texts()).join(", "))
    }
}

/// Takes a final `/udp` or `/tcp` off `text`.
pub(super) fn split_protocol(text: &str) -> (&str, Protocol) {
    match text.rsplit_once('/') {
        Some((rest, name)) if name.trim().eq_ignore_ascii_case("udp") => (rest, Protocol::Udp),
        Some((rest, name)) if name.trim().eq_ignore_ascii_case("tcp") => (rest, Protocol::Tcp),
        _ => (text, Protocol::Tcp),
    }
}

fn point(protocol: Protocol, port: u16) -> u32 {
    match protocol {
        Protocol::Tcp => u32::from(port),
        Protocol::Udp => UDP_BASE + u32::from(port),
    }
}
