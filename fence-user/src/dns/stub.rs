//! The stub resolver's sockets, to which the job's port 53 traffic is redirected.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fence_common::table::{Control, PROXY_SLOT, ProcessStamp, STUB_PORTS};
use fence_helper::inspector::SocketKind;
use fence_helper::socket::Transport;
use hickory_proto::op::ResponseCode;
use rustix::net::sockopt;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::message::{Answer, Question};
use super::reply_cache::{ReplyCache, Validity};
use super::upstream::{Sockets, framed, read_frame};

/// Beyond either of these limits the oldest task is aborted, so that slow ones cannot block others.
const MAX_LOOKUPS: usize = 1024;
const MAX_CONNECTIONS: usize = 512;
const MAX_PIPELINED: usize = 256;
const IDLE: Duration = Duration::from_secs(30);
/// A client gives up on UDP after two tries of 5 s, but glibc waits on TCP for as long as it takes. So
/// a query that is still held after this long is sent there.
const UDP_HOLD: Duration = Duration::from_secs(4);
const BIND_ATTEMPTS: usize = 64;

pub enum Outcome {
    Now(Answer),
    /// Like `Now`, and the reply may be cached, since a repeat would add nothing to the record.
    Cacheable(Answer),
    /// The host's resolvers have to be asked: call [`Handler::answer_later`].
    Later,
    /// The user has to decide first: call [`Handler::hold`], and then start again.
    Held,
}

/// Decides how the stub answers.
pub trait Handler: 'static {
    /// Who sent a query.
    type Asker: Copy;

    fn process(who: Self::Asker) -> ProcessStamp;
    /// The process that sent query `id` from `client`. `None` if it is not fenced: other users can
    /// reach the stub too.
    fn sender(&self, client: SocketAddr, id: u16) -> Option<Self::Asker>;
    fn caller(&self, client: SocketAddr) -> Option<Self::Asker>;
    /// Changes whenever the same query might get another answer, or pin another name.
    fn generation(&self) -> u32;
    fn answer_now(&self, question: &Question, who: Self::Asker) -> Outcome;
    async fn answer_later(&self, question: &Question, who: Self::Asker) -> Answer;
    async fn hold(&self, question: &Question, who: Self::Asker);
}

/// A range of consecutive ports on loopback, bound but not yet served.
pub struct Stub {
    pub port: u16,
    has_v6: bool,
    datagrams: Vec<std::net::UdpSocket>,
    streams: Vec<std::net::TcpListener>,
    /// Bound even if the proxy is unused. The hooks let the job connect to this port, so no other
    /// program may get it.
    pub proxy: Vec<std::net::TcpListener>,
}

impl Stub {
    pub fn bind() -> Result<Self> {
        let has_v6 = std::net::UdpSocket::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
        let taken = |stub: &io::Result<Self>| {
            stub.as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
        };
        // Above the usual range of ephemeral ports, and of those that servers choose.
        let attempts =
            (0..BIND_ATTEMPTS).map(|_| Self::bind_at(fastrand::u16(61_000..65_500), has_v6));
        let stub = attempts
            .into_iter()
            .find(|stub| !taken(stub))
            .unwrap_or(Err(ErrorKind::AddrInUse.into()));
        stub.context("cannot start the resolver on 127.0.0.1: is the loopback interface up?")
    }

    fn bind_at(port: u16, has_v6: bool) -> io::Result<Self> {
        let mut stub = Self {
            port,
            has_v6,
            datagrams: vec![],
            streams: vec![],
            proxy: vec![],
        };
        for address in loopbacks(has_v6) {
            stub.streams
                .push(std::net::TcpListener::bind((address, port))?);
            stub.proxy
                .push(std::net::TcpListener::bind((address, port + PROXY_SLOT))?);
            for port in port..port + STUB_PORTS as u16 {
                stub.datagrams
                    .push(std::net::UdpSocket::bind((address, port))?);
            }
        }
        Ok(stub)
    }

    /// Binds the ports that `control` names in another network namespace, whose loopback interface
    /// may not be up yet.
    pub fn bind_in(control: &Control, sockets: &Sockets) -> io::Result<Self> {
        let mut stub = Self {
            port: control.stub_port,
            has_v6: control.stub_v6 != 0,
            datagrams: vec![],
            streams: vec![],
            proxy: vec![],
        };
        for address in loopbacks(stub.has_v6) {
            let bound = |transport, count| -> io::Result<Vec<OwnedFd>> {
                let sockets = sockets(
                    SocketKind {
                        transport,
                        is_v6: address.is_ipv6(),
                    },
                    count,
                )?;
                for (socket, port) in sockets.iter().zip(stub.port..) {
                    sockopt::set_ip_freebind(socket, true)?;
                    sockopt::set_socket_reuseaddr(socket, transport == Transport::Tcp)?;
                    rustix::net::bind(socket, &SocketAddr::new(address, port))?;
                }
                Ok(sockets)
            };
            let (datagrams, streams) = (
                bound(Transport::Udp, STUB_PORTS)?,
                bound(Transport::Tcp, 1)?,
            );
            stub.datagrams.extend(datagrams.into_iter().map(Into::into));
            stub.streams.extend(streams.into_iter().map(Into::into));
        }
        Ok(stub)
    }

    pub fn datagram_sockets(&self) -> Vec<BorrowedFd<'_>> {
        self.datagrams.iter().map(AsFd::as_fd).collect()
    }

    /// The settings that tell the eBPF programs where to redirect port 53.
    pub fn control(&self) -> io::Result<Control> {
        Ok(Control {
            stub_port: self.port,
            stub_v6: self.has_v6.into(),
            network_namespace: fence_sys::socket::network_namespace(self.datagrams[0].as_fd())?,
            ..bytemuck::Zeroable::zeroed()
        })
    }

    /// Serves on tasks of the current runtime, and returns them.
    pub fn serve<A: Handler>(&mut self, handler: Rc<A>) -> io::Result<Vec<AbortHandle>> {
        let mut tasks = Vec::new();
        let server = Rc::new(Server {
            handler,
            lookups: Tasks::default(),
            connections: Tasks::default(),
            recent: RefCell::default(),
            buffer: RefCell::new(vec![0; 4096]),
        });
        for socket in self.datagrams.drain(..) {
            socket.set_nonblocking(true)?;
            let task = Rc::clone(&server).datagrams(Rc::new(UdpSocket::from_std(socket)?));
            tasks.push(spawn_local(task).abort_handle());
        }
        for listener in self.streams.drain(..) {
            listener.set_nonblocking(true)?;
            rustix::net::listen(&listener, 1024)?;
            let task = Rc::clone(&server).accept(TcpListener::from_std(listener)?);
            tasks.push(spawn_local(task).abort_handle());
        }
        Ok(tasks)
    }
}

fn loopbacks(has_v6: bool) -> impl Iterator<Item = IpAddr> {
    let v6 = has_v6.then_some(Ipv6Addr::LOCALHOST.into());
    [Ipv4Addr::LOCALHOST.into()].into_iter().chain(v6)
}

struct Server<A> {
    handler: Rc<A>,
    lookups: Tasks<MAX_LOOKUPS>,
    connections: Tasks<MAX_CONNECTIONS>,
    recent: RefCell<ReplyCache>,
    buffer: RefCell<Vec<u8>>,
}

impl<A: Handler> Server<A> {
    async fn datagrams(self: Rc<Self>, socket: Rc<UdpSocket>) {
        while socket.readable().await.is_ok() {
            self.datagram(&socket);
            tokio::task::coop::consume_budget().await;
        }
    }

    fn datagram(&self, socket: &Rc<UdpSocket>) -> Option<()> {
        let mut buffer = self.buffer.borrow_mut();
        let (len, client) = socket.try_recv_from(&mut buffer).ok()?;
        let query = &buffer[..len];
        let who = self.handler.sender(
            client,
            query.first_chunk().map_or(0, |id| u16::from_be_bytes(*id)),
        )?;
        let socket = Rc::clone(socket);
        let send = move |reply: &[u8]| {
            // If the socket's buffer is full, drop the reply, as a network would.
            let _ = rustix::net::sendto(&socket, reply, rustix::net::SendFlags::empty(), &client);
        };
        let validity = Validity {
            pid: A::process(who).pid,
            generation: self.handler.generation(),
        };
        let (mut recent, now) = (self.recent.borrow_mut(), Instant::now());
        if let Some(reply) = recent.reply(query, validity, now) {
            send(reply);
        } else if let Some(reply) = self.answer(query, who, false, move |reply| send(&reply)) {
            recent.keep(query, reply, validity, now);
        }
        Some(())
    }

    async fn accept(self: Rc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, client)) => {
                    if let Some(who) = self.handler.caller(client) {
                        self.connections
                            .spawn(Rc::clone(&self).serve_connection(stream, who));
                    }
                }
                Err(_) => sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// Answers a TCP connection's queries as their answers arrive, in any order.
    async fn serve_connection(self: Rc<Self>, mut stream: TcpStream, who: A::Asker) {
        let _ = stream.set_nodelay(true);
        let (reader, mut writer) = stream.split();
        let (replies, mut ready) = mpsc::channel::<Vec<u8>>(MAX_PIPELINED);
        let read = async move {
            let mut reader = BufReader::with_capacity(1024, reader);
            while let Ok(Ok(query)) = timeout(IDLE, read_frame(&mut reader)).await
                && let Ok(permit) = replies.clone().reserve_owned().await
            {
                self.answer(&query, who, true, move |reply| drop(permit.send(reply)));
            }
        };
        let write = async move {
            while let Some(reply) = ready.recv().await
                && let Ok(Ok(())) = timeout(IDLE, writer.write_all(&framed(&reply))).await
            {
            }
        };
        tokio::join!(read, write);
    }

    /// Answers `query` through `send`. Returns a copy of the reply if it may be cached.
    fn answer(
        &self,
        query: &[u8],
        who: A::Asker,
        over_tcp: bool,
        send: impl FnOnce(Vec<u8>) + 'static,
    ) -> Option<Vec<u8>> {
        let question = match Question::parse(query) {
            Ok(question) => question,
            Err(error_reply) => {
                send(error_reply?);
                return None;
            }
        };
        let reply = move |question: &Question, answer| {
            let failure = || question.reply(Answer::empty(ResponseCode::ServFail), over_tcp);
            question.reply(answer, over_tcp).or_else(failure)
        };
        match self.handler.answer_now(&question, who) {
            Outcome::Now(answer) => send(reply(&question, answer)?),
            Outcome::Cacheable(answer) => {
                return reply(&question, answer).inspect(|reply| send(reply.clone()));
            }
            Outcome::Later => {
                let handler = Rc::clone(&self.handler);
                self.lookups.spawn(async move {
                    let answer = handler.answer_later(&question, who).await;
                    reply(&question, answer).map_or((), send)
                });
            }
            Outcome::Held => {
                let handler = Rc::clone(&self.handler);
                self.lookups.spawn(async move {
                    let mut answer = pin!(answer_held(&*handler, &question, who));
                    match timeout(UDP_HOLD, &mut answer).await {
                        Ok(answer) => reply(&question, answer).map_or((), send),
                        Err(_) if over_tcp => reply(&question, answer.await).map_or((), send),
                        Err(_) => {
                            if let Some(reply) = question.retry_over_tcp() {
                                send(reply);
                            }
                            // The client may not come back, and a denial must still be recorded.
                            answer.await;
                        }
                    }
                });
            }
        }
        None
    }
}

async fn answer_held<A: Handler>(handler: &A, question: &Question, who: A::Asker) -> Answer {
    loop {
        handler.hold(question, who).await;
        match handler.answer_now(question, who) {
            Outcome::Now(answer) | Outcome::Cacheable(answer) => return answer,
            Outcome::Later => return handler.answer_later(question, who).await,
            Outcome::Held => {}
        }
    }
}

/// At most `LIMIT` running tasks. Spawning one more aborts the oldest.
#[derive(Default)]
struct Tasks<const LIMIT: usize>(RefCell<VecDeque<AbortHandle>>);

impl<const LIMIT: usize> Tasks<LIMIT> {
    fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        let mut tasks = self.0.borrow_mut();
        if tasks.len() >= LIMIT {
            tasks.retain(|task| !task.is_finished());
        }
        if tasks.len() >= LIMIT
            && let Some(oldest) = tasks.pop_front()
        {
            oldest.abort();
        }
        tasks.push_back(spawn_local(task).abort_handle());
    }
}
