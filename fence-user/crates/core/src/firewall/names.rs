//! The ids by which the kernel's maps and events refer to host names.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use fence_common::table::NameId;

use super::maps::Maps;
use crate::policy::HostName;

#[derive(Default)]
pub(super) struct Names {
    ids: HashMap<HostName, NameId>,
    names: HashMap<NameId, HostName>,
    last_id: u32,
}

impl Names {
    /// Goes on with the ids of an earlier attachment, which its open connections still have.
    pub fn inherited(names: &HashMap<NameId, HostName>) -> Self {
        Self {
            ids: names.iter().map(|(&id, name)| (name.clone(), id)).collect(),
            names: names.clone(),
            last_id: names.keys().map(|id| id.0).max().unwrap_or(0),
        }
    }

    pub fn get(&self, id: NameId) -> Option<&HostName> {
        self.names.get(&id)
    }

    pub fn id(&mut self, name: &HostName, maps: &mut impl Maps) -> Result<NameId> {
        if let Some(&id) = self.ids.get(name) {
            return Ok(id);
        }
        self.last_id = self.last_id % (NameId::UNSEEN.0 - 1) + 1;
        let id = NameId(self.last_id);
        maps.set_name(id, Some(name))?;
        self.ids.insert(name.clone(), id);
        self.names.insert(id, name.clone());
        Ok(id)
    }

    pub fn retain(&mut self, in_use: &HashSet<NameId>, maps: &mut impl Maps) -> Result<()> {
        self.ids.retain(|_, id| in_use.contains(id));
        for (id, _) in self.names.extract_if(|id, _| !in_use.contains(id)) {
            maps.set_name(id, None)?;
        }
        Ok(())
    }
}
