//! The step at which a supervisor running as root drops its privileges. Everything that needs root
//! is opened before it, and all input from the job or the network is read after it.

use std::rc::Rc;

use anyhow::Result;
use fence_helper::log_opener::LogOpener;
use rustix::thread::CapabilitySet;

use super::file_reader::FileReader;
use super::helper::Helper;
use crate::os::privilege;
use crate::policy_files::PolicyFiles;
use crate::record::Outputs;
use crate::report;
use crate::sandbox::workspace::ListedSockets;

/// How the supervisor accesses the run's files after dropping root.
pub struct Unprivileged {
    pub reader: Rc<FileReader>,
    pub opener: Rc<LogOpener>,
    /// The sockets that this process must watch. Empty if a child watches them.
    pub sockets: ListedSockets,
}

impl Unprivileged {
    pub fn enter(
        files: PolicyFiles,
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
