//! The parts of a running fence that `run`, `start` and `attach` all have.

use std::rc::Rc;

use anyhow::Result;

use super::asking::Asking;
use super::fence::{Covered, Fence};
use super::helper_link::HelperLink;
use super::host::HostNetwork;
use super::lookups::Lookups;
use super::policy::LivePolicy;
use super::recording;
use crate::net::dns::{FollowedFiles, Resolver, Stub};
use crate::session::helper::Link;

/// Each part depends only on those above it.
#[derive(Clone)]
pub struct Live {
    pub fence: Rc<Fence>,
    pub helper: Rc<HelperLink>,
    pub host: Rc<HostNetwork>,
    pub policy: Rc<LivePolicy>,
    pub asking: Rc<Asking>,
    pub lookups: Rc<Lookups>,
}

impl Live {
    pub fn new(
        fence: Fence,
        covered: Covered,
        helper: Link,
        files: FollowedFiles,
        resolver: Resolver,
    ) -> Self {
        let fence = Rc::new(fence);
        let helper = Rc::new(HelperLink::new(&fence, helper));
        let host = Rc::new(HostNetwork::new(&fence, files, resolver));
        let policy = Rc::new(LivePolicy::new(&fence, &helper));
        let asking = Rc::new(Asking::new(&fence, &policy));
        let lookups = Rc::new(Lookups::new(&fence, &host, &asking, covered));
        Self {
            fence,
            helper,
            host,
            policy,
            asking,
            lookups,
        }
    }

    /// Starts the resolver and the recording, on tasks of the current runtime.
    pub fn serve(&self, stub: &mut Stub) -> Result<()> {
        stub.serve(Rc::clone(&self.lookups))?;
        self.host.watch()?;
        recording::spawn(&self.fence)?;
        self.helper.listen()
    }

    /// Drops every other part.
    pub fn into_fence(self) -> Rc<Fence> {
        self.fence
    }
}
