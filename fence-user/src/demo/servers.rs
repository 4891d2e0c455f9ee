//! The demo's resolver and web servers, which log the requests that reach them.

use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use anyhow::Result;
use fence_core::firewall::Subject;
use fence_sys::ip_socket::Transport;
use hickory_proto::op::ResponseCode;

use super::sites::{ALLOWED, BLOCKED, RESOLVER};
use crate::net::dns::{Answer, Question};

/// What a server has seen.
#[derive(PartialEq)]
pub enum Request {
    Lookup(String),
    Web {
        site: &'static str,
        head: Vec<String>,
    },
}

pub struct RequestLog(Receiver<Request>);

impl Request {
    pub fn is_a_visit_to(&self, name: &str) -> bool {
        matches!(self, Self::Web { site, head } if *site == name && head.first().is_some_and(|line| line.starts_with("GET")))
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lookup(name) => write!(f, "the resolver: a lookup of {name}"),
            Self::Web { site, head } => write!(f, "{site}: {}", head.join(", ")),
        }
    }
}

impl RequestLog {
    /// What the servers have seen since the last call.
    pub fn take(&self) -> Vec<Request> {
        let mut seen: Vec<_> = self.0.try_iter().collect();
        seen.dedup();
        seen
    }
}

/// Starts the servers in this thread's network namespace. They end with the process.
pub fn start() -> Result<RequestLog> {
    let (log, logged) = channel();
    for site in [ALLOWED, BLOCKED] {
        let listener = TcpListener::bind((site.address, 80))?;
        let log = log.clone();
        thread::spawn(move || web(site.name, &listener, &log));
    }
    let socket = UdpSocket::bind((RESOLVER, 53))?;
    thread::spawn(move || resolver(&socket, &log));
    Ok(RequestLog(logged))
}

fn web(site: &'static str, listener: &TcpListener, log: &Sender<Request>) -> Result<()> {
    loop {
        let (mut stream, _) = listener.accept()?;
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        log.send(Request::Web { site, head })?;
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
    }
}

fn resolver(socket: &UdpSocket, log: &Sender<Request>) -> Result<()> {
    let mut buffer = [0; 1500];
    loop {
        let (len, client) = socket.recv_from(&mut buffer)?;
        let Ok(question) = Question::parse(&buffer[..len]) else {
            continue;
        };
        let Subject::Host(name) = question.subject() else {
            continue;
        };
        log.send(Request::Lookup(name.to_string()))?;
        let site = [ALLOWED, BLOCKED]
            .into_iter()
            .find(|site| site.name == name.as_str());
        let answer = site.map_or(Answer::empty(ResponseCode::NXDomain), |site| {
            question.answer_with(&[site.address.into()])
        });
        if let Some(reply) = question.reply(answer, Transport::Udp) {
            socket.send_to(&reply, client)?;
        }
    }
}
