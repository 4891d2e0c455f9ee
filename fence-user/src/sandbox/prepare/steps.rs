//! The steps that carry out a plan, in order.

use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::{Context as _, Result};
use fence_wire::RunId;
use fence_wire::warden::ToWarden;

use super::copy::{self, Origin};
use super::keeper::Keeper;
use super::{agent, hard_links, holdings, home, mount_points, repositories};
use crate::sandbox::agents::Transport;
use crate::sandbox::copy::CopyInUse;
use crate::sandbox::git_guard::Guards;
use crate::sandbox::outside::Overlays;
use crate::sandbox::plan::private::cannot_replace;
use crate::sandbox::plan::watch::FileWatch;
use crate::sandbox::plan::{self, FilePlan, Layout, Made};
use crate::sandbox::review::{Account, Duties, PrivateState};

const CANNOT_WRITE: &str = "cannot write to fence's state directory; free some space there";

/// Makes what `plan` needs. Returns the layout to mount, and the keeper, which must be told to follow
/// the jail. If a step fails, the repositories are put back as they were.
pub fn prepare(
    mut plan: FilePlan,
    run: &RunId,
    vendors: Rc<dyn Transport>,
    overlays: Overlays,
    origin: Origin,
    warden: ToWarden,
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
    let (held, copy) = copy::provide(&mut plan, run, origin, overlays, &mut mounts)?.unzip();
    let held = held.or_else(|| holdings::make_store(&mut plan, run));

    // Last, so that the user's repositories are edited only for a run that has all else it needs.
    let context = plan.inputs.context.clone();
    let mut account = Account::begin(held).context(CANNOT_WRITE)?;
    let guarded = match guard(plan, &mut account, run, overlays, mounts, copy) {
        Ok(guarded) => guarded,
        Err(error) => {
            account.abandon();
            return Err(error);
        }
    };
    let keeper = Keeper::start(Duties {
        watch: guarded.watch,
        guards: guarded.guards,
        copy: guarded.copy,
        private,
        account,
        warden,
        context,
    })?;
    Ok((guarded.layout, keeper))
}

struct Guarded {
    layout: Layout,
    watch: FileWatch,
    guards: Guards,
    copy: Option<CopyInUse>,
}

/// The steps whose effects `account` must be able to undo.
fn guard(
    mut plan: FilePlan,
    account: &mut Account,
    run: &RunId,
    overlays: Overlays,
    mut mounts: Vec<OwnedFd>,
    copy: Option<copy::Provided>,
) -> Result<Guarded> {
    let held = account.held.as_ref();
    hard_links::separate(&mut plan)?;
    repositories::open_lfs(&mut plan, held, overlays, &mut mounts);
    let guards = repositories::guard(&mut plan, run, held)?;

    let mut filler = held.map(holdings::Filler::new);
    let made = Made {
        mounts,
        copier: &mut |holding| filler.as_mut()?.copy(holding),
    };
    let (layout, watch) = plan::complete(plan, made)?;
    let filled = filler.map_or(Ok(()), holdings::Filler::finish);
    filled
        .and_then(|()| account.note_plan(&watch))
        .context(CANNOT_WRITE)?;
    Ok(Guarded {
        copy: copy.map(|it| it.finish(&layout.plan)).transpose()?,
        layout,
        watch,
        guards,
    })
}
