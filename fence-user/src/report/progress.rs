//! The lines of `fence report --follow`.

use fence_core::printable::printable;
use fence_core::receipt::{Body, Event, LimitClass, Mode};

use super::words::counted;

/// What to show for `event`, if anything. The result is printable.
pub fn line(event: &Event, mode: Mode) -> Option<String> {
    let text = match &event.body {
        Body::Started(run) | Body::Resumed(run) => match &run.attached_to {
            Some(target) => format!("attached to {target}"),
            None => format!("started {}", run.command),
        },
        Body::CommandStarted { command, .. } => format!("started {command}"),
        Body::Denial(denial) if !denial.quiet => denial.line(mode),
        Body::Allowed(row) if row.count > 0 => {
            let by = row.commands.first().map(|command| format!(" ({command})"));
            let connections = counted(row.count, "connection");
            format!(
                "allowed {}{}: {connections}",
                row.target(),
                by.unwrap_or_default()
            )
        }
        Body::Pushed(push) => format!("pushed {} to {}", push.name, push.url),
        Body::PullRequest(pull) => format!("opened {}", pull.url),
        Body::Granted(grant) => format!("granted {}", grant.rule),
        Body::Reloaded { .. } => "reloaded the policy".into(),
        Body::Limit(limit) if limit.class == Some(LimitClass::Incident) => {
            format!("! {}", limit.text)
        }
        Body::ProtectedPathChanged { path } => format!("! the protected path {path} changed"),
        Body::Held(change) => format!("held {} ({})", change.path, change.change),
        Body::Detached { .. } => "detached".into(),
        Body::Ended { exit_code, .. } => format!("ended with status {exit_code}"),
        _ => return None,
    };
    Some(format!("{}  {}\n", event.time.calendar(), printable(&text)))
}
