//! The manual's blocks of commands, for the tests that run them.
//!
//! Name the page and the heading in the call, as literals: `suite/manual.rs` searches the tests for
//! them, to find a block that no test runs.

/// The pages are compiled in, since the checkout is not visible in a lab.
macro_rules! pages {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../", $path)))),*]
    };
}

const PAGES: &[(&str, &str)] = pages![
    "README.md",
    "docs/agents.md",
    "docs/credentials.md",
    "docs/files.md",
    "docs/fleet.md",
    "docs/guide.md",
    "docs/history.md",
    "docs/install.md",
    "docs/policy.md",
    "docs/proxy.md",
    "docs/receipts.md",
    "docs/recipes.md",
    "docs/review.md",
    "docs/routes.md",
    "docs/running.md",
    "docs/sharing.md",
];

/// A fenced block of code.
pub struct Block {
    /// The nearest heading above it.
    pub heading: String,
    pub code: String,
}

/// The only block of commands under `heading` of the page at `path`.
#[track_caller]
pub fn block(path: &str, heading: &str) -> String {
    let [only] = blocks(path, heading);
    only
}

/// The `N` blocks of commands under `heading` of the page at `path`.
#[track_caller]
pub fn blocks<const N: usize>(path: &str, heading: &str) -> [String; N] {
    let page = PAGES.iter().find(|page| page.0 == path);
    let (_, text) = page.unwrap_or_else(|| panic!("add {path} to `PAGES`"));
    under(text, heading)
}

/// The command after the prompt in the block under `heading`, and what it is shown to print.
#[track_caller]
pub fn session(path: &str, heading: &str) -> (String, String) {
    let block = block(path, heading);
    let typed = block.strip_prefix("$ ").expect("a prompt");
    let (command, shown) = typed.split_once('\n').expect("a whole line");
    (command.into(), shown.into())
}

/// The blocks of commands under `heading` of a page's `text`. There must be exactly `N`, so that one
/// which is added later cannot go without a test.
#[track_caller]
pub fn under<const N: usize>(text: &str, heading: &str) -> [String; N] {
    let blocks = commands(text).into_iter();
    let wanted = blocks.filter(|block| block.heading == heading);
    let found = Vec::from_iter(wanted.map(|block| block.code));
    found
        .try_into()
        .unwrap_or_else(|found| panic!("expected {N} blocks under {heading:?}: {found:#?}"))
}

/// Every block of commands in a page's `text`.
pub fn commands(text: &str) -> Vec<Block> {
    let mut heading = "";
    let mut blocks = Vec::new();
    for (number, part) in text.split("```").enumerate() {
        let is_code = number % 2 == 1;
        if is_code {
            let (language, code) = part.split_once('\n').expect("a block has lines");
            if matches!(language, "sh" | "console" | "sudoers") {
                blocks.push(Block {
                    heading: heading.into(),
                    code: code.into(),
                });
            }
        } else if let Some(line) = part.lines().rfind(|line| line.starts_with('#')) {
            heading = line.trim_start_matches(['#', ' ']);
        }
    }
    blocks
}
