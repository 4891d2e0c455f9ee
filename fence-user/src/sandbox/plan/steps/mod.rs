//! Turns mount requests into the list of mounts that the jail's first process makes. Does no I/O.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use fence_wire::mount_plan::{Action, Plan};

use super::requests::{By, MountRequest, MountRequests, View};

/// The job gets a fresh `/proc`, which inherits no restriction from `/`.
const PROC: &str = "/proc";
/// Past this many mounts, it pays to clone a tree from the host and not from the jail.
const MANY_STEPS: usize = 100;
/// What is mounted for a [`MountRequest::OwnVersion`] or an overlay that has not been supplied.
const SUBSTITUTE: Action = Action::Restore { read_only: true };

pub fn from_requests(requests: &MountRequests) -> Plan {
    let mut plan = Plan {
        unrenamable: requests.unrenamable(),
        ..Plan::default()
    };
    for (path, action) in &requests.provided {
        plan.provided.push((path.into(), action.clone()));
    }
    // Paths sort with each parent directly before its subtree.
    let mut above: Vec<(&Path, View)> = Vec::new();
    for (path, at_path) in &requests.paths {
        while let Some((parent, _)) = above.last()
            && !path.starts_with(parent)
        {
            above.pop();
        }
        let outer = match above.last() {
            Some((parent, view)) if parent.starts_with(PROC) == path.starts_with(PROC) => *view,
            _ => View::default(),
        };
        let view = at_path.iter().fold(outer, View::with);
        above.push((path, view));
        if path.parent().is_none() {
            plan.closed = view.is_read_only();
            continue;
        }
        let Some(mut action) = mount_for(outer, view, at_path) else {
            continue;
        };
        // The kernel copies a tree in time that grows with the mounts beside it. `Restore` copies
        // from where there are none.
        let is_hosts = !outer.replaced && !path.starts_with(PROC);
        if action == Action::ReadOnly && is_hosts && plan.steps.len() > MANY_STEPS {
            action = Action::Restore { read_only: true };
        }
        plan.steps.push((path.into(), action));
    }
    plan
}

/// The mount that gives a path the look `view`, where its directory has the look `outer`. `None` if
/// the directory's mount does that already.
fn mount_for(outer: View, view: View, requests: &BTreeSet<MountRequest>) -> Option<Action> {
    if view.is_hidden() {
        let cover = cover_for(view, requests);
        if let Action::Text(text) = &cover
            && view.overlaid
            && requests.contains(&MountRequest::InOverlay(text.clone()))
        {
            return None;
        }
        // Inside a hidden directory, there is nothing left to hide.
        return (!outer.is_hidden() || cover == Action::Private).then_some(cover);
    }
    if view.replaced
        && let Some(replacement) = requests.iter().find_map(replacement)
    {
        return Some(replacement);
    }
    if view.overlaid {
        return requests.iter().find_map(overlay);
    }
    let read_only = view.is_read_only();
    let original = Action::Restore { read_only };
    if outer.is_hidden() {
        Some(requests.iter().find_map(copy).unwrap_or(original))
    } else if outer.replaced && view.replaced {
        (view.always_read_only && !outer.always_read_only).then_some(Action::ReadOnly)
    } else if outer.replaced || outer.overlaid {
        Some(original)
    } else if read_only == outer.is_read_only() {
        None
    } else if read_only {
        Some(Action::ReadOnly)
    } else {
        Some(original)
    }
}

/// What the job sees in place of a hidden path.
fn cover_for(view: View, requests: &BTreeSet<MountRequest>) -> Action {
    if requests.contains(&MountRequest::EmptyToWrite) && !view.always_read_only {
        return Action::Private;
    }
    if view.hidden_by_policy || requests.contains(&MountRequest::Hidden(By::Jail)) {
        return Action::Hide;
    }
    for request in requests.iter().rev() {
        match request {
            MountRequest::Text(text) => return Action::Text(text.clone()),
            MountRequest::Scratch if !view.always_read_only => return Action::Private,
            _ => {}
        }
    }
    Action::Hide
}

fn replacement(request: &MountRequest) -> Option<Action> {
    match request {
        MountRequest::Replaced(action) => Some(action.clone()),
        MountRequest::OwnVersion { .. } => Some(SUBSTITUTE),
        _ => None,
    }
}

fn overlay(request: &MountRequest) -> Option<Action> {
    match request {
        MountRequest::Overlaid(action) => Some(action.clone().unwrap_or(SUBSTITUTE)),
        _ => None,
    }
}

fn copy(request: &MountRequest) -> Option<Action> {
    match request {
        MountRequest::CopyOf(original) => Some(Action::CopyOf((*original).into())),
        _ => None,
    }
}

/// The source file of each [`Action::CopyOf`], in order.
pub fn originals(plan: &Plan) -> Vec<PathBuf> {
    let original = |(_, action): &(_, Action)| match action {
        Action::CopyOf(original) => Some(original.into()),
        _ => None,
    };
    plan.steps.iter().filter_map(original).collect()
}

/// One line for each mount, as it will be once the job's own versions have been supplied.
pub fn describe(requests: &MountRequests) -> String {
    let plan = from_requests(requests);
    let root = if plan.closed { "read-only" } else { "writable" };
    let mut text = format!("{root:9} /\n");
    for (path, action) in &plan.steps {
        let path = Path::new(path);
        let is_substitute = *action == SUBSTITUTE && requests.is_replaced(path);
        let word = if is_substitute && requests.has(path, &MountRequest::Copied) {
            "copy"
        } else if is_substitute
            && requests.has(path, &MountRequest::OwnVersion { read_only: false })
            || requests.overlay_of(path).is_some()
        {
            "private"
        } else if requests.has(path, &MountRequest::EmptyToWrite) {
            "hidden"
        } else if is_substitute && requests.has_replacement_at(path) {
            "replaced"
        } else if stands_for_copy(path, action) {
            "held"
        } else {
            word_for(action)
        };
        text += &format!("{word:9} {}\n", path.display());
    }
    text
}

/// A trial makes no copy of a protected path, and names the path itself as the source.
pub fn stands_for_copy(path: &Path, action: &Action) -> bool {
    matches!(action, Action::Bind { source, read_only: false } if source == path)
}

fn word_for(action: &Action) -> &'static str {
    match action {
        Action::ReadOnly | Action::Restore { read_only: true } | Action::CopyOf(_) => "read-only",
        Action::Restore { read_only: false } => "writable",
        Action::Hide => "hidden",
        Action::Bind { read_only, .. } if *read_only => "replaced",
        Action::Text(_) => "replaced",
        Action::Private | Action::Attach(_) | Action::Bind { .. } => "private",
    }
}

#[cfg(test)]
mod tests;
