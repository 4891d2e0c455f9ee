//! The fields of an event's entry in the journal. docs/fleet.md lists them for users.

use fence_core::printable::printable;
use fence_core::receipt::{
    Allowed, Body, Denial, Event, LimitClass, Mode, Origin, Requester, Unrecorded,
};

/// syslog's numbers.
#[derive(Clone, Copy)]
enum Priority {
    Error = 3,
    Warning = 4,
    Notice = 5,
    Info = 6,
}

#[derive(Default)]
struct Fields(Vec<(&'static str, String)>);

/// `line` is the event's JSON.
pub(super) fn fields(event: &Event, line: &str, mode: Mode) -> Vec<(&'static str, String)> {
    #[derive(Default, serde::Deserialize)]
    struct Typed {
        r#type: String,
    }
    let kind = serde_json::from_str::<Typed>(line)
        .unwrap_or_default()
        .r#type;
    let (priority, message) = summary(&event.body, mode);
    let mut fields = Fields::default();
    fields.add(
        "MESSAGE",
        [printable(
            &message.unwrap_or_else(|| kind.replace('_', " ")),
        )],
    );
    fields.add("PRIORITY", [priority as u8]);
    fields.add("SYSLOG_IDENTIFIER", ["fence"]);
    fields.add("FENCE_TYPE", [kind]);
    fields.add("FENCE_RUN_ID", [&event.run_id]);
    fields.add("FENCE_EVENT", [line.trim_end()]);
    match &event.body {
        Body::Denial(denial) => fields.add_denial(denial),
        Body::Allowed(allowed) => fields.add_allowed(allowed),
        Body::Limit(limit) => fields.add("FENCE_LIMIT", [String::from(limit.id.clone())]),
        _ => {}
    }
    fields.0
}

/// With no message, the event's type is all that there is to say.
fn summary(body: &Body, mode: Mode) -> (Priority, Option<String>) {
    let by = |requester: &Option<Requester>| match requester {
        Some(requester) => format!(" by {requester}"),
        None => String::new(),
    };
    let (priority, message) = match body {
        Body::Denial(denial) if denial.quiet => (Priority::Info, denial.line(mode)),
        Body::Denial(denial) if mode == Mode::Audit || denial.attempt.audited => {
            (Priority::Notice, denial.line(mode))
        }
        Body::Denial(denial) => (Priority::Warning, denial.line(mode)),
        Body::Allowed(allowed) => (Priority::Info, format!("traffic with {}", allowed.target())),
        Body::Limit(limit) if limit.class == Some(LimitClass::Incident) => {
            (Priority::Warning, limit.text.clone())
        }
        Body::Limit(limit) => (Priority::Info, limit.text.clone()),
        Body::Unrecorded(Unrecorded { events_lost, .. }) if *events_lost > 0 => {
            (Priority::Error, format!("{events_lost} events were lost"))
        }
        Body::Reloaded { requested_by, .. } => (
            Priority::Notice,
            format!("policy reloaded{}", by(requested_by)),
        ),
        Body::Granted(grant) => (
            Priority::Notice,
            format!("{} allowed{}", grant.rule, by(&grant.requested_by)),
        ),
        Body::Detached { requested_by } => {
            (Priority::Warning, format!("detached{}", by(requested_by)))
        }
        Body::Started(_) | Body::Ended { .. } => return (Priority::Notice, None),
        _ => return (Priority::Info, None),
    };
    (priority, Some(message))
}

impl Fields {
    /// The journal lets a field have several values.
    fn add(&mut self, name: &'static str, values: impl IntoIterator<Item = impl ToString>) {
        self.0
            .extend(values.into_iter().map(|value| (name, value.to_string())));
    }

    fn add_denial(&mut self, denial: &Denial) {
        let attempt = &denial.attempt;
        self.add("FENCE_KIND", [&attempt.kind]);
        self.add("FENCE_REASON", [&attempt.reason]);
        self.add("FENCE_HOST", &attempt.host);
        self.add("FENCE_ADDRESS", attempt.address);
        self.add("FENCE_PORT", attempt.port);
        self.add("FENCE_COUNT", [denial.count]);
        self.add("FENCE_COMMAND", [&denial.command]);
        self.add_origins(&denial.origin);
    }

    fn add_allowed(&mut self, allowed: &Allowed) {
        self.add("FENCE_HOST", &allowed.host);
        self.add("FENCE_ADDRESS", allowed.address);
        self.add("FENCE_PORT", [allowed.port]);
        self.add("FENCE_COUNT", [allowed.count]);
        self.add("FENCE_COMMAND", &allowed.commands);
        self.add_origins(&allowed.origins);
    }

    fn add_origins<'a>(&mut self, origins: impl IntoIterator<Item = &'a Origin>) {
        for origin in origins {
            self.add("FENCE_UNIT", &origin.unit);
            self.add("FENCE_CONTAINER", &origin.container);
            self.add("FENCE_IMAGE", &origin.image);
        }
    }
}
