//! The steps that carry out a plan, in order.

use std::rc::Rc;

use anyhow::{Context as _, Result};
use fence_wire::RunId;

use super::copy::{self, Origin};
use super::keeper::Keeper;
use super::{agent, git_logs, hard_links, home, mount_points, repositories};
use crate::sandbox::agents::Transport;
use crate::sandbox::outside::Overlays;
use crate::sandbox::plan::private::cannot_replace;
use crate::sandbox::plan::{self, FilePlan, Layout, Made};
use crate::sandbox::review::{Duties, PrivateState};

/// Makes what `plan` needs. Returns the layout to mount, and the keeper, which must be told to follow
/// the jail. If a step fails, the repositories are put back as they were.
pub fn prepare(
    mut plan: FilePlan,
    run: &RunId,
    vendors: Rc<dyn Transport>,
    overlays: Overlays,
    origin: Origin,
) -> Result<(Layout, Keeper)> {
    mount_points::make(&mut plan)?;
    if let Some(search) = &plan.watch.search {
        search.save_indexes();
    }

    let mut private = PrivateState::default();
    let mut mounts = home::fill(&mut plan, overlays, &mut private)?;
    for agent in std::mem::take(&mut plan.private.agents) {
        let real = agent.real.clone();
        agent::fill(agent, &mut plan, &vendors, &mut private)
            .with_context(|| cannot_replace(&real))?;
    }

    let copy = copy::provide(&mut plan, run, origin, overlays, &mut mounts)?;

    // Last, so that the user's repositories are edited only for a run that has all else it needs.
    hard_links::separate(&mut plan)?;
    git_logs::mask(&mut plan)?;
    let guarded = repositories::guard(&mut plan, run)?;

    let runs = plan.inputs.context.state_dir().map(|it| it.join("runs"));
    let made = Made {
        mounts,
        marked: guarded.marked,
    };
    let (layout, watch) = plan::complete(plan, made)?;
    let copy = copy.map(|it| it.finish(&layout.plan)).transpose()?;
    let keeper = Keeper::start(Duties {
        watch,
        guards: guarded.guards.into_values().collect(),
        private,
        copy,
        moved_to: runs.map(|runs| runs.join(format!("{run}.moved"))),
    })?;
    Ok((layout, keeper))
}
