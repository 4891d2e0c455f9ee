//! Every limit that fence records. To add one, add an entry here and run
//! `UPDATE_SCHEMA=1 cargo test -p fence-core` to put it in SECURITY.md.

use std::fmt::Display;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::class::LimitClass;
use crate::policy::{FileMode, Policy};
use crate::printable::shown;

/// Something that the run left open or unwatched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Limit {
    /// An open set, documented in SECURITY.md.
    #[schemars(with = "String")]
    pub id: LimitId,
    /// Absent from the records of earlier releases.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub class: Option<LimitClass>,
    pub text: String,
}

/// Which refusals the jail's tracer records.
#[derive(Clone, Copy)]
pub enum Traced {
    Sockets,
    SocketsAndWrites,
}

/// What became of a job's change to a real protected path.
#[derive(Clone, Copy)]
pub enum Overwritten {
    Undone,
    Left,
}

/// Each entry `Variant = id(arguments) { … }` defines a variant of [`LimitId`], a function named
/// after the id that makes the [`Limit`], and a row of the table in SECURITY.md.
///
/// `text` is what the receipt says. `appears` and `means` are the manual's columns, in Markdown.
macro_rules! limits {
    ($(
        $variant:ident = $id:ident($($argument:ident: $type:ty),*) {
            class: $class:ident,
            appears: $appears:literal,
            means: $means:literal,
            text: $text:expr,
        }
    )*) => {
        /// Which limit an entry of a receipt's `limits` is.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum LimitId {
            $($variant,)*
            /// An id from another release.
            Other(String),
        }

        impl LimitId {
            /// The id as a receipt spells it.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => stringify!($id),)*
                    Self::Other(id) => id,
                }
            }
        }

        impl From<String> for LimitId {
            fn from(id: String) -> Self {
                match id.as_str() {
                    $(stringify!($id) => Self::$variant,)*
                    _ => Self::Other(id),
                }
            }
        }

        $(
            pub fn $id($($argument: $type),*) -> Limit {
                Limit {
                    id: LimitId::$variant,
                    class: Some(LimitClass::$class),
                    text: $text.into(),
                }
            }
        )*

        /// The id, class, `appears` and `means` of each limit.
        #[cfg(test)]
        pub(super) const MANUAL_ROWS: &[(LimitId, LimitClass, &str, &str)] =
            &[$((LimitId::$variant, LimitClass::$class, $appears, $means),)*];
    };
}

impl From<LimitId> for String {
    fn from(id: LimitId) -> Self {
        id.as_str().to_owned()
    }
}

impl Display for LimitId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

limits! {
    AllowedHosts = allowed_hosts() {
        class: Inherent,
        appears: "always",
        means: "data can go to the allowed hosts",
        text: "Data can go to the allowed hosts: a run that may reach a Git host can push to any repository that its credentials reach, and labels under an allowed wildcard reach that domain's name servers.",
    }

    Platform = platform() {
        class: Inherent,
        appears: "always",
        means: "DNS lookups are fenced because this is Linux; similar tools on macOS and Windows leave them outside",
        text: "The system resolver is inside the fence because this is Linux. On macOS and Windows, tools of this kind leave it outside.",
    }

    ServerName = server_name() {
        class: Inherent,
        appears: "always",
        means: "the name check sees only host names that are sent in the clear, and none after a granted upgrade or tunnel",
        text: "Only names that are sent in the clear are checked. Domain fronting, Encrypted Client Hello, STARTTLS, UDP, a granted upgrade or tunnel, a server that misreads where a request ends, and pages changed after a zero-copy send can reach another tenant of an allowed address.",
    }

    Unrecorded = unrecorded() {
        class: Inherent,
        appears: "`run`",
        means: "some operations are refused without being recorded, such as connecting to the host's Unix sockets",
        text: "Refused without a record: the host's Unix sockets, protected files, raw, packet, vsock and MPTCP sockets, joining multicast groups, io_uring, sockets made through the 32-bit socketcall, and datagrams from the network.",
    }

    SharedPorts = shared_ports() {
        class: Inherent,
        appears: "`run`",
        means: "an interface-bound service that shares its port could be reached",
        text: "A service of this host that is bound to one interface and lets others share its port could be reached by a job that bound the same port.",
    }

    Files = files(mode: FileMode) {
        class: Inherent,
        appears: "`run`",
        means: "the job can write files that are later executed",
        text: match mode {
            FileMode::Host => "The job could write whatever its user can, such as a git hook or a shell profile, which an unfenced program may later execute.",
            FileMode::Workspace => "The job could change files that an unfenced program may later execute, such as a build script. It could also write through a hard link that was made from outside during the run, or to a single file deep in a large project.",
            _ => "The job could change files that an unfenced program may later execute, such as a build script.",
        },
    }

    ProtectedPaths = protected_paths() {
        class: Inherent,
        appears: "file rules",
        means: "a protected path that does not exist yet cannot be blocked, only held after the run",
        text: "The job could make a protected path that did not exist, which is held only when the run ends. A file that is replaced from outside has no mount for a moment, and any use of that is recorded.",
    }

    CredentialFiles = credential_files() {
        class: Inherent,
        appears: "any route",
        means: "the job could read a copy of a credential in an unusual place",
        text: "fence searched for the routes' credentials in the project's own files and the user's settings. The job could read a copy in git's history, or in any other file that `files.hide` does not cover.",
    }

    TraceGaps = trace_gaps(traced: Traced) {
        class: Inherent,
        appears: "`--trace-files`, `--audit`",
        means: "some refused paths were not recorded",
        text: format!(
            "The list of refused paths lacks those of 32-bit programs, of processes that are not dumpable, and of sendmsg.{more}",
            more = match traced {
                Traced::Sockets => " It also lacks sockets whose address is as long as an IP address (16 or 28 bytes); --trace-files records those.",
                Traced::SocketsAndWrites => "",
            }
        ),
    }

    Attached = attached() {
        class: Inherent,
        appears: "`attach`",
        means: "only outbound IP traffic was filtered; the text lists the protections that only `run` gives",
        text: "Only outbound IP traffic was filtered. Only `fence run` also closes the host's Unix sockets, D-Bus among them, clients from the network, vsock sockets, packet sockets outside containers, leaving the cgroup, gaining privilege, and changes to files, the policy and this record.",
    }

    EarlierConnections = earlier_connections(processes: &str) {
        class: Inherent,
        appears: "`attach`, [where a process was connected to a name service already](docs/services.md#lookups)",
        means: "that process could look up names unseen",
        text: format!(
            "These were connected to the system bus or a name service before fence attached, and can look up names there unseen: {processes}. To end that, restart them."
        ),
    }

    EarlierTraffic = earlier_traffic() {
        class: Inherent,
        appears: "`attach`, [where a connection was open already](docs/services.md#connections-that-are-open-already)",
        means: "it was judged by its address and port alone",
        text: "Some connections were open before fence attached. Nobody saw which names they asked for, so they were judged by address and port, and stayed open if a wildcard or a name that did not resolve could have covered them.",
    }

    AuditedOrigins = audited_origins(origins: &str) {
        class: Choice,
        appears: "`attach`, with `audit: true` in `origins`",
        means: "those origins were refused nothing",
        text: format!("These were only audited, and could reach any host: {origins}."),
    }

    PolicyFallback = policy_fallback(mistake: &str, instead: &str) {
        class: Incident,
        appears: "`attach --no-detach`, [when the policy has a mistake](docs/services.md#a-mistake-in-the-policy)",
        means: "the last good policy was in force, or at boot with none, an empty list",
        text: format!("The policy could not be used, so {instead} was put in force: {mistake}"),
    }

    OuterFenceSilent = outer_fence_silent() {
        class: Incident,
        appears: "a run inside an attached fence whose own run has ended",
        means: "what that fence refused is missing from the receipt",
        text: "A fence is attached around this run, and did not answer. What it refused is missing here. See `fence ps` as root.",
    }

    WholeHost = whole_host() {
        class: Inherent,
        appears: "`attach --host`",
        means: "root could remove the fence; DHCP, neighbour discovery, the host's packet sockets and forwarded traffic were not filtered",
        text: "Root on this host could remove the fence, and so could a privileged container or a user of a container engine's socket. DHCP, neighbour discovery, the packet sockets of the host's own processes, and traffic that the host forwards, as for a virtual machine, were not filtered or recorded.",
    }

    Containers = containers() {
        class: Inherent,
        appears: "`attach`, once a container is covered",
        means: "covered containers were open with no rule, and a privileged one could get past the fence",
        text: "Every fenced process could connect to the fenced containers, with no rule. A container that is privileged, or has the host's PID and network namespaces, or can reach its engine's socket, could get past the fence.",
    }

    CiRunner = ci_runner() {
        class: Inherent,
        appears: "the action without `run`",
        means: "the runner was not fenced",
        text: "The runner's own processes were not fenced, nor was anything before the action's step. What only a step's own `fence run` refused is in that run's receipt alone. A step could send data through its log and outputs, change the runner's files, and tamper with the report of the post step.",
    }

    Audit = audit() {
        class: Choice,
        appears: "`--audit`",
        means: "host and address rules refused nothing",
        text: "This was an audit: host and address rules refused nothing. The denials are what they would have refused. The rest of the fence stayed in force.",
    }

    OpenList = open_list() {
        class: Choice,
        appears: "an imported file that allows every host by default",
        means: "only its deny rules refused anything",
        text: "The list was open: every host name was allowed unless a rule denied it, so the job could send data anywhere, and reach a denied host under another name. Addresses that no lookup gave, private addresses and this host's services stayed closed unless listed.",
    }

    Ask = ask() {
        class: Choice,
        appears: "`--ask`",
        means: "a command outside the fence could grant names",
        text: "The command of --ask ran outside the fence. The files that it names were read-only to the job, but not those that it loads in turn.",
    }

    Patterns = patterns() {
        class: Choice,
        appears: "a path pattern",
        means: "a file that came to match during the run was not covered",
        text: "Path patterns were matched once, at the start, without following symlinks to directories or listing other users' private ones. A file that came to match during the run was not hidden, read-only or writable by that pattern, and is not flagged.",
    }

    AgentState = agent_state() {
        class: Choice,
        appears: "an agent's preset",
        means: "the job could change this project's sessions, and [sign in](docs/agents.md#the-sign-in) where the user had not; fence's own request to confirm a renewal is not counted",
        text: "The job could change this project's stored sessions, and sign in where the user had no sign-in. If it renewed a token, fence confirmed that with the vendor, in a request that is not counted here. What else it wrote in the agent's directories stays with this project's fenced runs.",
    }

    Listen = listen(ports: impl Display) {
        class: Choice,
        appears: "a `listen` rule",
        means: "the job could send anything to inbound clients, which are not recorded",
        text: format!(
            "The job accepted clients from the network on {ports}. It could send anything to them, and they are not recorded."
        ),
    }

    PassedSockets = passed_sockets(names: &str) {
        class: Choice,
        appears: "socket activation",
        means: "the job could send anything to the clients of those sockets, which are not recorded",
        text: format!(
            "The service manager passed the job {names}. It could send anything to their clients, which are not recorded."
        ),
    }

    HostServices = host_services() {
        class: Choice,
        appears: "a rule for `localhost` or one of the host's addresses",
        means: "those services are outside the fence",
        text: "The listed services of this host run outside the fence, and can reach the network on the job's behalf.",
    }

    ListedSockets = listed_sockets(policy: &Policy) {
        class: Choice,
        appears: "a socket rule",
        means: "the services behind those sockets are outside the fence",
        text: if policy.all_sockets() {
            "Every Unix socket of the host was open. What listens on one runs outside the fence."
        } else {
            "What listens on the listed Unix sockets runs outside the fence, and can act on the job's behalf."
        },
    }

    ContainersUnseen = containers_unseen() {
        class: Choice,
        appears: "the socket of a container engine, or every socket",
        means: "the traffic of containers and image pulls was neither fenced nor recorded. The closing line and every report say so",
        text: "The job could use a container engine. The traffic of its containers and image pulls was neither fenced nor recorded. To cover a running container, use `fence attach`.",
    }

    Root = root(mode: FileMode) {
        class: Choice,
        appears: "uid 0",
        means: "the job could read root's files, and in `host` mode write those outside system paths",
        text: match mode {
            FileMode::Host => "The job ran as root, without capabilities, with system paths read-only and disks hidden. It could read root's files, and write those outside the system paths.",
            _ => "The job ran as root, without capabilities and with disks hidden. It could read root's files.",
        },
    }

    UpstreamProxy = upstream_proxy() {
        class: Choice,
        appears: "an upstream proxy",
        means: "it resolved the names, so the check for unsafe addresses and `deny_addresses` did not apply to them",
        text: "The upstream proxy resolved the names that went through it. fence could not filter out their unsafe addresses, or check them against deny_addresses.",
    }

    Secrets = secrets() {
        class: Choice,
        appears: "a secret",
        means: "the job could use the key through its route",
        text: "The job could use each key through its route, for any request that the route allows: it could spend money, and read or store data in that account.",
    }

    Repos = repos() {
        class: Choice,
        appears: "a repository with `push`",
        means: "what the job pushed is as public as the repository",
        text: "What the job pushed to an allowed branch is as public as that repository, and may have started its CI. A force-push cannot be told from any other.",
    }

    Excepted = excepted(cgroups: &str) {
        class: Choice,
        appears: "`--except`; the GitHub action",
        means: "those cgroups were not fenced",
        text: format!(
            "These were neither fenced nor recorded, and could act on behalf of what was: {cgroups}."
        ),
    }

    NoLockdown = no_lockdown() {
        class: Choice,
        appears: "the action with neither `run` nor a lockdown",
        means: "later steps kept sudo or Docker",
        text: "Later steps kept sudo or the Docker socket, with which they could remove the fence or get round it. Set `lockdown: true` to take both away.",
    }

    LockdownMet = lockdown_met(program: &str) {
        class: Incident,
        appears: "the action's lockdown, if a step ran sudo or a container engine's client",
        means: "that step probably failed for it",
        text: format!(
            "A step ran {program}, which fence's lockdown has taken away. If the job needs it, move that step before fence's, or give the action `lockdown: false`."
        ),
    }

    WritableRootPaths = writable_root_paths(paths: &str) {
        class: Host,
        appears: "the action's lockdown, on a machine whose image lets everyone write in `/opt` or `/usr/share`",
        means: "a step could change a file there that root later runs",
        text: format!(
            "This machine lets steps write in {paths}. The lockdown closed root's PATH, the rules of D-Bus and polkit, and the programs that were running as root, but a step could still change a file that root runs later, and so remove the fence."
        ),
    }

    SharedRecord = shared_record() {
        class: Choice,
        appears: "the receipt or events go to a standard stream",
        means: "the job could write to that stream too",
        text: "The record went to a standard stream, which the job could write to as well.",
    }

    AbstractSockets = abstract_sockets(why: &str) {
        class: Host,
        appears: "before Linux 6.7, if [no eBPF mechanism](#unix-sockets) works",
        means: "the host's abstract sockets were open",
        text: format!(
            "The host's abstract Unix sockets, such as X11's, are open to the job ({why}). To close them, remove that cause, or use Linux 6.7 or later."
        ),
    }

    LateSockets = late_sockets(why: &str, policy: &Policy) {
        class: Host,
        appears: "neither [Landlock nor eBPF](#unix-sockets) can filter pathname sockets",
        means: "pathname sockets were blocked only by mounts, which miss sockets created later outside `/run`",
        text: format!(
            "Only mounts cover the host's Unix sockets ({why}). Outside /run, they miss one that is made after the start, bound by a relative path or in another network namespace, or reached through a second mount of its directory. To close those, {fix}.",
            fix = if policy.nested() {
                "remove that cause, or run without `nested` on a kernel with Landlock ABI 9"
            } else {
                "remove that cause, or use a kernel with Landlock ABI 9"
            }
        ),
    }

    SocketsUntraced = sockets_untraced(why: &str) {
        class: Host,
        appears: "`--audit`, where fence can have no seccomp listener",
        means: "refused Unix sockets were not recorded",
        text: format!(
            "Unix sockets were refused without a record: {why}."
        ),
    }

    PacketSockets = packet_sockets(why: &str) {
        class: Host,
        appears: "`attach`, depending on the kernel and on `/sys/fs/bpf`",
        means: "a container with `CAP_NET_RAW` could send past the list",
        text: format!(
            "A container with CAP_NET_RAW could send past the list through a packet socket, at least once fence had ended ({why}). Start containers with --cap-drop NET_RAW."
        ),
    }

    ResolverBypass = resolver_bypass(daemon: &str, fix: &str) {
        class: Host,
        appears: "`attach`, [in an audit or where a daemon cannot be closed](docs/services.md#lookups)",
        means: "lookups can go through resolved, nscd or the system bus",
        text: format!(
            "Lookups can go through the socket of {daemon}, unseen. The addresses that they give are not pinned, so connections to them are not on the list. {fix}"
        ),
    }

    ExemptResolvers = exempt_resolvers(cgroups: &str) {
        class: Host,
        appears: "`attach` to a cgroup that holds a resolver",
        means: "that resolver was not fenced",
        text: format!(
            "These serve lookups to the rest of the host, so they were not fenced: {cgroups}."
        ),
    }

    ProtectedWritten = protected_written(paths: impl Display, outcome: Overwritten) {
        class: Incident,
        appears: "file rules, after a save by rename from outside",
        means: "the job changed the real file in the moment before its new mount",
        text: match outcome {
            Overwritten::Undone => format!(
                "The job changed {paths} in the moment after a save from outside. Its version is held, and the last one of yours that fence saw is back, if there was one. That save may be lost."
            ),
            Overwritten::Left => format!(
                "The job changed {paths} in the moment after a save from outside, and fence has no version of yours to put back. Check what is there."
            ),
        },
    }

    HiddenOpened = hidden_opened(paths: impl Display) {
        class: Incident,
        appears: "file rules, after a save by rename from outside",
        means: "the job opened a hidden file in the moment before its new mount",
        text: format!(
            "The job opened the hidden {paths} in the moment after a save from outside, so it could read what is there. Replace any secret in it."
        ),
    }

    FilesUnwatched = files_unwatched(path: &Path, why: impl Display) {
        class: Incident,
        appears: "file rules, where the kernel reports no changes or refuses a mount",
        means: "fence could not tell who changed files, or could not protect one that was replaced from outside",
        text: format!(
            "fence could not follow the changes to {} for all of the run ({why}). A new protected path there counts as the job's, and the job could use one that was replaced from outside.",
            shown(path)
        ),
    }

    SearchUnfinished = search_unfinished(directory: &Path) {
        class: Incident,
        appears: "file rules, in a huge tree",
        means: "the search for protected paths after the run stopped early",
        text: format!(
            "{} could not be searched to the end after the run, so a protected path may have appeared in it unseen.",
            shown(directory)
        ),
    }

    HardLinks = hard_links(file: &Path) {
        class: Incident,
        appears: "file rules",
        means: "a restricted file has a hard link that fence could not find",
        text: format!(
            "A protected or hidden file, {}, has another name that was not found, and that the job could use.",
            shown(file)
        ),
    }

    QuestionsCapped = questions_capped() {
        class: Incident,
        appears: "`--ask`, after 50 questions",
        means: "later names were denied without a question",
        text: "--ask has reached its limit of questions, and further unlisted names are denied. `fence allow` can still add them.",
    }

    ListenerTaken = listener_taken() {
        class: Incident,
        appears: "`--trace-files`, `--audit`",
        means: "a program in the job was refused a seccomp listener",
        text: "A program was refused a seccomp listener, because fence used the only one to record refused paths. Run it with --nested and without --trace-files.",
    }

    PushUnconfirmed = push_unconfirmed(url: &str) {
        class: Incident,
        appears: "a push that the forge did not report on",
        means: "`pushes` may lack refs that it accepted. The closing line and every report say so",
        text: format!(
            "A push to {url} got no report, so the forge may have accepted refs that `pushes` lacks."
        ),
    }

    NamespaceUnserved = namespace_unserved(why: &str) {
        class: Incident,
        appears: "`attach`, with over 1,024 network namespaces or fence's ports taken in one",
        means: "lookups there failed",
        text: format!(
            "A network namespace had no resolver ({why}). Its lookups failed, or in an audit were recorded only as traffic to port 53."
        ),
    }

    TimedOut = timed_out() {
        class: Incident,
        appears: "`run --timeout`, if the time ran out",
        means: "the job was ended, so its work may be half done",
        text: "The time of --timeout ran out, and fence ended the job.",
    }

    Stopped = stopped() {
        class: Incident,
        appears: "`run`, if `fence stop` ended it",
        means: "the job was ended, so its work may be half done",
        text: "`fence stop` ended the job before its command had finished.",
    }

    FenceRemoved = fence_removed() {
        class: Incident,
        appears: "`attach`, if its programs were detached from outside; the action, if the fence ended before the job",
        means: "traffic may have been neither fenced nor recorded. The closing line and every report say so",
        text: "The fence was removed, or a part of it was killed, before its end. Traffic may have been neither fenced nor recorded.",
    }

    HostNotFollowed = host_not_followed(path: &str) {
        class: Incident,
        appears: "`resolv.conf` or `hosts` changed, and the new file is unreadable or the job could have written it",
        means: "fence kept using the earlier contents",
        text: format!(
            "{path} changed, but fence could not read it or what is fenced could have written it, so fence kept to the earlier one."
        ),
    }

    ReloadFailed = reload_failed() {
        class: Incident,
        appears: "a reload that could be neither finished nor undone",
        means: "rules of both policies may have been in force",
        text: "A reload failed part way and could not be undone. Rules of both policies may have been in force.",
    }

    RecordRotated = record_rotated(file: &Path) {
        class: Incident,
        appears: "the events file was renamed",
        means: "the job could write to the new one",
        text: format!(
            "{} was rotated. Unless its directory is read-only to the job, the job could write to the new file.",
            file.display()
        ),
    }

    RotationFailed = rotation_failed(error: &anyhow::Error) {
        class: Incident,
        appears: "the events file was renamed, and no new one could be opened",
        means: "fence kept writing to the renamed file",
        text: format!(
            "Events go on to the rotated file: {error:#}."
        ),
    }

    PinsEvicted = pins_evicted() {
        class: Incident,
        appears: "the [table of pins](docs/running.md#lookups) is full",
        means: "the least recently used pins were dropped; a new lookup restores them",
        text: "The table of pinned addresses filled up, and its idlest were dropped. They open again when looked up.",
    }

    DetailsLost = details_lost() {
        class: Incident,
        appears: "overload, 16,384 destinations in use at once, or 1,000 listed names in an audit",
        means: "some allowed traffic, lookups or command lines are missing, and a reload ends the connections that fence could not track",
        text: "The job outran the recorder. Some allowed or inbound connections, lookups, byte counts or command lines are missing.",
    }

    CannotCut = cannot_cut() {
        class: Incident,
        appears: "no `tcp_diag`, and Yama's `ptrace_scope` is 3",
        means: "a refused connection could not be reset, so its client may have hung",
        text: "A refused connection could not be reset. It sent nothing more, but its client may have hung.",
    }

    RecordsDisagree = records_disagree() {
        class: Incident,
        appears: "reading a run whose receipt and events differ",
        means: "one of the two was changed, and the report is from the events",
        text: "This run's receipt does not agree with its events, so one of them was changed afterwards. This report is from the events.",
    }

    EventsMissing = events_missing(count: u64, advice: &str) {
        class: Incident,
        appears: "reading a damaged events file",
        means: "it has gaps",
        text: format!(
            "{count} of this run's events are missing from the file or damaged.{advice}"
        ),
    }
}
