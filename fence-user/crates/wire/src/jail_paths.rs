//! `/run/fence` as the job sees it: its events file, and the sockets that fence provides.

/// The events of the job's own run, read-only.
pub const JAIL_EVENTS: &str = "/run/fence/events.jsonl";
/// The job may connect to every socket in here.
pub const SOCKETS: &str = "/run/fence/sockets";
/// Replaces the service manager's notification socket.
pub const NOTIFY_SOCKET: &str = "/run/fence/sockets/notify";
/// Where gh sends its requests, under `repos`.
pub const GH_SOCKET: &str = "/run/fence/sockets/gh";
/// Has the settings that tell gh so.
pub const GH_DIRECTORY: &str = "/run/fence/gh";
