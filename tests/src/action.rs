//! The GitHub action's files, as a runner downloads them.

use std::path::Path;

use crate::Lab;

const FILES: [(&str, &str); 6] = [
    ("action.yml", include_str!("../../action.yml")),
    ("action/main.mjs", include_str!("../../action/main.mjs")),
    ("action/pin.sh", include_str!("../../action/pin.sh")),
    ("action/post.mjs", include_str!("../../action/post.mjs")),
    (
        "action/release.json",
        include_str!("../../action/release.json"),
    ),
    ("action/step.mjs", include_str!("../../action/step.mjs")),
];

impl Lab {
    pub fn install_action(&self, directory: impl AsRef<Path>) {
        for (name, text) in FILES {
            self.write(directory.as_ref().join(name), text);
        }
    }
}
