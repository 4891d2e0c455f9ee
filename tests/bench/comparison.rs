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
    /// One part in so many.
    OfSandboxRuntime(f64),
    /// That, and no more than sandlock or nono.
    OfSandboxRuntimeAndFastest(f64),
}

impl Target {
    /// The last three cells of a row.
    fn judge(self, figures: Figures) -> [String; 3] {
        let [none, fence, runtime, sandlock, nono] = figures.map(|it| it.unwrap_or(f64::NAN));
        let parts = runtime / fence;
        match self {
            Self::TimesNoFence(most) => {
                let ratio = fence / none;
                [
                    format!("{ratio:.2} ×"),
                    format!("{most:.2} × no fence"),
                    yes_or_no(ratio <= most),
                ]
            }
            Self::OfSandboxRuntime(least) => [
                format!("1/{parts:.1}"),
                format!("1/{least} of sandbox-runtime"),
                yes_or_no(parts >= least),
            ],
            Self::OfSandboxRuntimeAndFastest(least) => [
                format!("1/{parts:.1}"),
                format!("1/{least} of sandbox-runtime, and the fastest"),
                yes_or_no(parts >= least && fence <= sandlock.min(nono)),
            ],
        }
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
