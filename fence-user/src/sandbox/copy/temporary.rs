//! The job's own temporary directories. They are in the run's store, and so on disk.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use fence_wire::mount_plan::{Action, Plan};

use crate::held::Held;

/// Makes the directory that stands for the temporary directory with this `number`.
pub fn make_temporary(held: &Held, number: usize) -> io::Result<PathBuf> {
    let directory = held.temporary().join(number.to_string());
    fs::create_dir_all(&directory)?;
    fs::set_permissions(&directory, Permissions::from_mode(0o1777))?;
    Ok(directory)
}

/// Makes in `source`, which the job gets at `at`, what the other steps of `plan` are mounted on.
pub fn make_mount_points(plan: &Plan, at: &Path, source: &Path) -> io::Result<()> {
    let mut last: Option<&Path> = None;
    for (path, action) in &plan.steps {
        let path = Path::new(path);
        let Ok(inside) = path.strip_prefix(at) else {
            continue;
        };
        // These two restrict what is there, and here nothing is.
        let shows_something = !matches!(action, Action::Hide | Action::ReadOnly);
        if path == at || !shows_something || last.is_some_and(|it| path.starts_with(it)) {
            continue;
        }
        last = Some(path);
        let point = source.join(inside);
        if path.symlink_metadata().is_ok_and(|it| !it.is_dir()) {
            fs::create_dir_all(point.parent().unwrap_or(source))?;
            File::create(point)?;
        } else {
            fs::create_dir_all(point)?;
        }
    }
    Ok(())
}
