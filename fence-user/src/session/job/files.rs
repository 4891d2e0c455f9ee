//! The step of a start that decides what the job sees of the files.

use std::path::PathBuf;
use std::rc::Rc;

use anyhow::Result;
use fence_wire::jail::restrictions::Landlock;
use fence_wire::warden::ToWarden;

use super::copy;
use super::relays::Relays;
use super::vendors::Vendors;
use crate::sandbox::outside::Overlays;
use crate::sandbox::plan::{Inputs, Layout, RouteCredentials, for_trial, plan_mounts};
use crate::sandbox::prepare::{Keeper, prepare};
use crate::session::options::Purpose;
use crate::session::stages::Session;

pub struct JobFiles {
    pub layout: Layout,
    pub keeper: Keeper,
    /// Every file rule, for `--preflight-only`. Empty in a real run.
    pub rules: String,
}

impl JobFiles {
    /// Plans the mounts, and carries the plan out unless this is only a trial. `ask_files` are those
    /// of the `--ask` command, which the job must not change.
    pub fn lay_out(
        session: &Session,
        relays: &Relays,
        landlock: &Landlock,
        ask_files: Vec<PathBuf>,
        overlays: Overlays,
        warden: ToWarden,
    ) -> Result<Self> {
        let inputs = Inputs {
            loaded: &session.loaded,
            context: &session.context,
            mode: session.options.mode(),
            landlock_guards_sockets: landlock.path_sockets,
            records: session.outputs.files(),
            ask_files,
            routes: route_credentials(relays),
        };
        if session.options.purpose == Purpose::Settle {
            copy::settle(session, overlays)?;
        }
        let plan = plan_mounts(&inputs)?;
        match session.options.purpose {
            Purpose::Work => {
                let vendors = Vendors {
                    policy: session.loaded.policy.clone(),
                    upstreams: relays.proxy.upstreams.clone(),
                };
                let origin = copy::origin(session)?;
                let (layout, keeper) = prepare(
                    plan,
                    &session.id,
                    Rc::new(vendors),
                    overlays,
                    origin,
                    warden,
                )?;
                Ok(Self {
                    layout,
                    keeper,
                    rules: String::new(),
                })
            }
            Purpose::Preflight | Purpose::Doctor | Purpose::Settle => {
                let trial = for_trial(plan)?;
                Ok(Self {
                    layout: trial.layout,
                    keeper: Keeper::NONE,
                    rules: trial.description,
                })
            }
        }
    }
}

fn route_credentials(relays: &Relays) -> RouteCredentials {
    let Some(routes) = &relays.routes else {
        return RouteCredentials::default();
    };
    RouteCredentials {
        redactions: routes.redactions.clone(),
        helper_files: routes.helper_files.clone(),
    }
}
