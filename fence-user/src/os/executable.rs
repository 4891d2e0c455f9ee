//! Whether a file is a program that this user can run.

use std::path::Path;

use rustix::fs::{Access, access};

pub fn is_executable(file: &Path) -> bool {
    file.is_file() && access(file, Access::EXEC_OK).is_ok()
}
