//! The table that compares the contenders, and the targets that fence is held to.

use crate::table::{Table, yes_or_no};

const HEADER: &[&str] = &[
    "",
    "No fence",
    "fence",
    "sandbox-runtime",
    "sandlock",
    "nono",
    "Ratio",
    "Target",
    "Met",
];

/// A figure for each contender, in the order of the columns. `None` for one that takes no part.
pub type Figures = [Option<f64>; 5];

/// The most that fence may cost.
#[derive(Clone, Copy)]
pub enum Target {
    TimesNoFence(f64),
    TimesSandlock(f64),
}

impl Target {
    /// The last three cells of a row.
    fn judge(self, figures: Figures) -> [String; 3] {
        let [none, fence, _, sandlock, _] = figures.map(|it| it.unwrap_or(f64::NAN));
        let (most, other, name) = match self {
            Self::TimesNoFence(most) => (most, none, "no fence"),
            Self::TimesSandlock(most) => (most, sandlock, "sandlock"),
        };
        let ratio = fence / other;
        [
            format!("{ratio:.2} ×"),
            format!("{most:.2} × {name}"),
            yes_or_no(ratio <= most),
        ]
    }
}

pub fn row(
    label: &str,
    figures: Figures,
    show: fn(f64) -> String,
    target: Option<Target>,
) -> Table {
    let cells = figures.map(|figure| figure.map(show).unwrap_or_default());
    let mut table = Table::new(HEADER);
    table.row(
        label,
        cells
            .into_iter()
            .chain(target.into_iter().flat_map(|it| it.judge(figures))),
    );
    table
}

/// The figures of the first contenders.
pub fn of_first(figures: &[f64]) -> Figures {
    std::array::from_fn(|column| figures.get(column).copied())
}
