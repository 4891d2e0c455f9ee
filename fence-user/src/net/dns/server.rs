//! Reads the queries that reach the stub resolver, and sends a [`Handler`]'s answers.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::{Duration, Instant};

use fence_common::table::ProcessStamp;
use fence_sys::ip_socket::Transport;
use hickory_proto::op::ResponseCode;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, spawn_local};
use tokio::time::timeout;

use super::message::{Answer, Question};
use super::reply_cache::{ReplyCache, Validity};
use super::upstream::{framed, read_frame};
use crate::os::accept::accept;

/// Beyond either of these limits the oldest task is aborted, so that slow ones cannot block others.
const MAX_LOOKUPS: usize = 1024;
const MAX_CONNECTIONS: usize = 512;
const MAX_PIPELINED: usize = 256;
const IDLE: Duration = Duration::from_secs(30);
/// A client gives up on UDP after two tries of 5 s, but glibc waits on TCP for as long as it takes. So
/// a query that is still held after this long is sent there.
const UDP_HOLD: Duration = Duration::from_secs(4);

pub enum Handling {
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
    /// The same for a TCP connection from `client`.
    fn caller(&self, client: SocketAddr) -> Option<Self::Asker>;
    /// Changes whenever the same query might get another answer, or pin another name.
    fn generation(&self) -> u32;
    /// Whether to leave further datagrams unread.
    fn is_closed(&self) -> bool;
    /// Decides on a query, and answers it if that takes no waiting.
    fn answer_now(&self, question: &Question, who: Self::Asker) -> Handling;
    /// Follows [`Handling::Later`].
    async fn answer_later(&self, question: &Question, who: Self::Asker) -> Answer;
    /// Follows [`Handling::Held`], and returns when there may be a decision.
    async fn hold(&self, question: &Question, who: Self::Asker);
}

pub(super) struct Server<A> {
    handler: Rc<A>,
    lookups: Tasks<MAX_LOOKUPS>,
    connections: Tasks<MAX_CONNECTIONS>,
    recent: RefCell<ReplyCache>,
    buffer: RefCell<Vec<u8>>,
}

impl<A: Handler> Server<A> {
    pub fn new(handler: Rc<A>) -> Rc<Self> {
        Rc::new(Self {
            handler,
            lookups: Tasks::default(),
            connections: Tasks::default(),
            recent: RefCell::default(),
            buffer: RefCell::new(vec![0; 4096]),
        })
    }

    pub async fn datagrams(self: Rc<Self>, socket: Rc<UdpSocket>) {
        while socket.readable().await.is_ok() && !self.handler.is_closed() {
            self.datagram(&socket);
            tokio::task::coop::consume_budget().await;
        }
    }

    fn datagram(&self, socket: &Rc<UdpSocket>) -> Option<()> {
        let mut buffer = self.buffer.borrow_mut();
        let (len, client) = socket.try_recv_from(&mut buffer).ok()?;
        let query = &buffer[..len];
        let id = query.first_chunk().map_or(0, |id| u16::from_be_bytes(*id));
        let who = self.handler.sender(client, id)?;
        let socket = Rc::clone(socket);
        let send = move |reply: &[u8]| {
            // If the socket's buffer is full, drop the reply, as a network would.
            let _ = rustix::net::sendto(&socket, reply, rustix::net::SendFlags::empty(), &client);
        };
        let validity = Validity {
            pid: A::process(who).pid,
            generation: self.handler.generation(),
        };
        let mut recent = self.recent.borrow_mut();
        let now = Instant::now();
        if let Some(reply) = recent.reply(query, validity, now) {
            send(reply);
        } else if let Some(reply) =
            self.answer(query, who, Transport::Udp, move |reply| send(&reply))
        {
            recent.keep(query, reply, validity, now);
        }
        Some(())
    }

    pub async fn accept(self: Rc<Self>, listener: TcpListener) {
        loop {
            let (stream, client) = accept(&listener).await;
            if let Some(who) = self.handler.caller(client) {
                self.connections
                    .spawn(Rc::clone(&self).serve_connection(stream, who));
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
                self.answer(&query, who, Transport::Tcp, move |reply| {
                    drop(permit.send(reply))
                });
            }
        };
        let write = async move {
            while let Some(reply) = ready.recv().await {
                let written = timeout(IDLE, writer.write_all(&framed(&reply))).await;
                if !matches!(written, Ok(Ok(()))) {
                    break;
                }
            }
        };
        tokio::join!(read, write);
    }

    /// Answers `query` through `send`. Returns a copy of the reply if it may be cached.
    fn answer(
        &self,
        query: &[u8],
        who: A::Asker,
        transport: Transport,
        send: impl FnOnce(Vec<u8>) + 'static,
    ) -> Option<Vec<u8>> {
        let question = match Question::parse(query) {
            Ok(question) => question,
            Err(error_reply) => {
                send(error_reply?);
                return None;
            }
        };
        match self.handler.answer_now(&question, who) {
            Handling::Now(answer) => send(encode(&question, answer, transport)?),
            Handling::Cacheable(answer) => {
                let reply = encode(&question, answer, transport)?;
                send(reply.clone());
                return Some(reply);
            }
            Handling::Later => {
                let handler = Rc::clone(&self.handler);
                self.lookups.spawn(async move {
                    let answer = handler.answer_later(&question, who).await;
                    if let Some(reply) = encode(&question, answer, transport) {
                        send(reply);
                    }
                });
            }
            Handling::Held => {
                let handler = Rc::clone(&self.handler);
                self.lookups
                    .spawn(reply_to_held(handler, question, who, transport, send));
            }
        }
        None
    }
}

async fn reply_to_held<A: Handler>(
    handler: Rc<A>,
    question: Question,
    who: A::Asker,
    transport: Transport,
    send: impl FnOnce(Vec<u8>),
) {
    let mut answer = pin!(answer_held(&*handler, &question, who));
    let answer = match timeout(UDP_HOLD, &mut answer).await {
        Ok(answer) => answer,
        Err(_) if transport == Transport::Tcp => answer.await,
        Err(_) => {
            if let Some(reply) = question.retry_over_tcp() {
                send(reply);
            }
            // The client may not come back, and a denial must still be recorded.
            answer.await;
            return;
        }
    };
    if let Some(reply) = encode(&question, answer, transport) {
        send(reply);
    }
}

async fn answer_held<A: Handler>(handler: &A, question: &Question, who: A::Asker) -> Answer {
    loop {
        handler.hold(question, who).await;
        match handler.answer_now(question, who) {
            Handling::Now(answer) | Handling::Cacheable(answer) => return answer,
            Handling::Later => return handler.answer_later(question, who).await,
            Handling::Held => {}
        }
    }
}

/// The reply that carries `answer`, or else SERVFAIL if that cannot be encoded.
fn encode(question: &Question, answer: Answer, transport: Transport) -> Option<Vec<u8>> {
    let failure = || question.reply(Answer::empty(ResponseCode::ServFail), transport);
    question.reply(answer, transport).or_else(failure)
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
