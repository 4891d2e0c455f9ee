//! The system's and the user's git configuration, which a start reads once.

use fence_core::policy::Context;

use super::config::Settings;
use super::layout::Config;

pub struct Global {
    /// Its files, and the paths that they set.
    pub paths: Config,
    pub settings: Settings,
}

impl Global {
    pub fn read(context: &Context) -> Self {
        let paths = Config::global(context);
        Self {
            settings: paths.settings(),
            paths,
        }
    }
}
