//! The step at which a supervisor that is still root gives it up. Whatever takes root is opened before
//! this step, and whatever comes from the job or the network is read after it.

use std::rc::Rc;

use anyhow::Result;
use fence_helper::log_opener::LogOpener;
use rustix::thread::CapabilitySet;

use super::file_reader::{FileReader, RunFiles};
use crate::helper::Helper;
use crate::os::privilege;
use crate::record::Outputs;
use crate::report;
use crate::workspace::ListedSockets;

/// How the supervisor gets at the run's files from now on.
pub struct Unprivileged {
    pub reader: Rc<FileReader>,
    pub opener: Rc<LogOpener>,
    /// Those that are left for this process to follow.
    pub sockets: ListedSockets,
}

impl Unprivileged {
    pub fn enter(
        files: RunFiles,
        sockets: ListedSockets,
        outputs: &mut Outputs,
        helper: &Helper,
    ) -> Result<Self> {
        if !rustix::process::geteuid().is_root() {
            return Ok(Self {
                reader: FileReader::InProcess(Box::new(files.into())).into(),
                opener: Rc::default(),
                sockets,
            });
        }
        let logs = outputs
            .rotated_file()
            .into_iter()
            .chain(report::summary_file());
        let opener = Rc::new(LogOpener::fork(logs.collect())?);
        let reader = FileReader::fork(files, sockets, helper.watch()?)?.into();
        outputs.prepare_to_give_up_root(Rc::clone(&opener));
        privilege::give_up_root(CapabilitySet::empty())?;
        Ok(Self {
            reader,
            opener,
            sockets: ListedSockets::default(),
        })
    }
}
