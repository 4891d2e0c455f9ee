//! Whether a key that fence does not know can be passed over in another tool's file.

use crate::policy::document::Node;

/// First words of keys that hold a remark, or change only what the tool prints.
const INFORMATIVE: &[&str] = &[
    "comment",
    "debug",
    "description",
    "doc",
    "log",
    "note",
    "quiet",
    "remark",
    "show",
    "title",
    "verbose",
];
/// First words of switches that loosen the sandbox when they are true.
const LOOSENING: &[&str] = &["allow", "auto", "dangerously", "ignore", "skip"];
/// First words of keys that restrict nothing while they are false or empty.
const RESTRICTING: &[&str] = &["block", "blocked", "denied", "deny", "require", "strict"];

/// Whether leaving out this setting cannot give the job more than the file does.
///
/// An unknown list of allowed things is not harmless, since it may be the only ones allowed.
pub(super) fn is_harmless(key: &str, value: &Node) -> bool {
    let first_word = key.split(|c: char| !c.is_ascii_lowercase()).next();
    let first_word = first_word.unwrap_or_default().trim_end_matches('s');
    let starts = |words: &[&str]| words.contains(&first_word);
    let switch = value.read::<bool>().ok();
    let lower = key.to_ascii_lowercase();
    let is_qualified = ["only", "deny", "block", "restrict"]
        .iter()
        .any(|word| lower.contains(word));
    key.starts_with(['$', '_', '/', '#'])
        || starts(INFORMATIVE)
        || (starts(LOOSENING) || key.starts_with("enableWeaker"))
            && switch == Some(true)
            && !is_qualified
        || starts(RESTRICTING) && (value.is_empty() || switch == Some(false))
}
