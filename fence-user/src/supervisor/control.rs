//! The socket through which `fence ps` and `fence reload` reach a run.
//!
//! It is abstract, so a killed run leaves nothing behind. Anyone can connect to one or take a name,
//! so each end checks who the other is, and that it is not a fenced job.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Uid;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_local;

use super::fence::Fence;
use super::reload::{Source, needs_restart};
use crate::policy::{Loaded, Policy};
use crate::readiness::Watched;
use crate::receipt::RunId;
use fence_helper::cgroup::{self, Hierarchy};
use fence_helper::channel::Channel;

const PREFIX: &str = "fence/run/";
/// A run that is stopped does not answer.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub enum Ask {
    Describe,
    /// Read the layers again, and say what would change.
    Reread,
    /// Put in force exactly what was last read on this connection.
    Apply,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Run {
        audit: bool,
        attached: bool,
        subject: String,
    },
    Changes {
        widened: Vec<String>,
        narrowed: Vec<String>,
        warnings: Vec<String>,
    },
    Applied,
    Failed(String),
}

/// A run's socket, and what it says about itself.
pub struct Listing {
    listener: UnixListener,
    audit: bool,
    pub attached: bool,
    subject: String,
    /// The folder of the fenced cgroup.
    fenced: PathBuf,
}

impl Listing {
    pub fn new(id: &RunId, audit: bool, subject: String, fenced: PathBuf) -> Result<Self> {
        let listener =
            UnixListener::bind_addr(&SocketAddr::from_abstract_name(format!("{PREFIX}{id}"))?)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            audit,
            attached: false,
            subject,
            fenced,
        })
    }
}

/// Answers on tasks of the current runtime.
pub fn serve(listing: Listing, fence: &Rc<Fence>, source: Source) -> Result<()> {
    let listener = tokio::net::UnixListener::from_std(listing.listener.try_clone()?)?;
    let (fence, shared) = (Rc::clone(fence), Rc::new((listing, source)));
    spawn_local(async move {
        loop {
            let Ok(stream) = listener
                .accept()
                .await
                .and_then(|(stream, _)| stream.into_std())
            else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let is_owner = |uid: Uid| uid.is_root() || uid == Uid::current();
            if outsider(&stream, Some(&shared.0.fenced)).is_some_and(|(uid, _)| is_owner(uid)) {
                spawn_local(converse(stream, Rc::clone(&fence), Rc::clone(&shared)));
            }
        }
    });
    Ok(())
}

async fn converse(
    stream: UnixStream,
    fence: Rc<Fence>,
    shared: Rc<(Listing, Source)>,
) -> Result<()> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let client: Watched<Answer, Ask> = Watched::new(stream.into())?;
    let ((listing, source), mut pending) = (&*shared, None);
    loop {
        let answer = match client.next().await? {
            Ask::Describe => Ok(Answer::Run {
                audit: listing.audit,
                attached: listing.attached,
                subject: listing.subject.clone(),
            }),
            Ask::Reread => {
                let current = &fence.rules.borrow().policy;
                pending = None;
                let reread = source.reread(current);
                reread.map(|loaded| changes(current, pending.insert(loaded)))
            }
            Ask::Apply => {
                let loaded = pending.take().context("no policy has been read");
                loaded
                    .and_then(|loaded| fence.reload(&loaded))
                    .map(|()| Answer::Applied)
            }
        };
        client
            .channel
            .send(&answer.unwrap_or_else(|error| Answer::Failed(format!("{error:#}"))))?;
    }
}

fn changes(current: &Policy, loaded: &Loaded) -> Answer {
    let changes = loaded.policy.changes_from(current);
    let mut warnings = loaded.warnings.clone();
    if needs_restart(current, &loaded.policy) {
        let text =
            "changes to files, listen, sockets, nested and the proxy take effect only in a new run";
        warnings.push(text.into());
    }
    Answer::Changes {
        widened: changes.widened,
        narrowed: changes.narrowed,
        warnings,
    }
}

/// The user and pid at the other end, unless it is in a job, in `fenced`, or cannot be told.
fn outsider(stream: &UnixStream, fenced: Option<&Path>) -> Option<(Uid, i32)> {
    let peer = getsockopt(stream, PeerCredentials).ok()?;
    let name = cgroup::of_process(Some(peer.pid())).ok()?;
    let is_fenced = match fenced {
        Some(fenced) => Hierarchy::find().ok()?.folder(&name).starts_with(fenced),
        None => false,
    };
    (!is_fenced && !cgroup::is_in_job(&name)).then(|| (Uid::from_raw(peer.uid()), peer.pid()))
}

/// A connection to a run of this user's, or for root, of anyone's.
pub struct Client {
    pub id: RunId,
    pub uid: Uid,
    pub pid: i32,
    channel: Channel<Ask, Answer>,
}

impl Client {
    /// Oldest first.
    pub fn all() -> Result<Vec<Self>> {
        let table = std::fs::read("/proc/net/unix").context("cannot list the sockets")?;
        let table = String::from_utf8_lossy(&table);
        let mut ids: Vec<_> = table
            .lines()
            .filter_map(|line| line.split_once(" @")?.1.strip_prefix(PREFIX))
            .collect();
        ids.sort_unstable();
        ids.dedup();
        Ok(ids
            .into_iter()
            .filter_map(|id| Self::connect(id.parse().ok()?))
            .collect())
    }

    fn connect(id: RunId) -> Option<Self> {
        use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
        let socket = rustix::net::socket_with(
            AddressFamily::UNIX,
            SocketType::STREAM,
            SocketFlags::CLOEXEC,
            None,
        )
        .ok()?;
        let stream = UnixStream::from(socket);
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        // Bounds the connect as well.
        stream.set_write_timeout(Some(PATIENCE)).ok()?;
        rustix::net::connect(
            &stream,
            &SocketAddrUnix::new_abstract_name(format!("{PREFIX}{id}").as_bytes()).ok()?,
        )
        .ok()?;
        let (uid, pid) = outsider(&stream, None)?;
        (Uid::current().is_root() || uid == Uid::current()).then(|| Self {
            id,
            uid,
            pid,
            channel: stream.into(),
        })
    }

    pub fn ask(&self, ask: &Ask) -> Result<Answer> {
        let answer = self.channel.send(ask).and_then(|()| self.channel.receive());
        match answer.with_context(|| {
            format!(
                "run {} does not answer: is it stopped, or is this inside it?",
                self.id
            )
        })? {
            Answer::Failed(why) => bail!(why),
            answer => Ok(answer),
        }
    }
}
