//! The code blocks of the manual's pages.

pub struct Block {
    /// The nearest heading above it.
    pub heading: String,
    pub language: String,
    pub code: String,
}

pub fn blocks(page: &str) -> Vec<Block> {
    let (mut heading, mut blocks) = ("", Vec::new());
    for (number, part) in page.split("```").enumerate() {
        if number % 2 == 1 {
            let (language, code) = part.split_once('\n').expect("a block has lines");
            blocks.push(Block {
                heading: heading.into(),
                language: language.into(),
                code: code.into(),
            });
        } else if let Some(line) = part.lines().rfind(|line| line.starts_with('#')) {
            heading = line.trim_start_matches(['#', ' ']);
        }
    }
    blocks
}

/// The first code block under `heading`.
#[track_caller]
pub fn block(page: &str, heading: &str) -> String {
    let found = blocks(page).into_iter().find(|it| it.heading == heading);
    found
        .unwrap_or_else(|| panic!("the page has no code under {heading:?}"))
        .code
}
