//! The demo's resolver and web servers, which log the requests that reach them.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use anyhow::Result;
use hickory_proto::op::ResponseCode;

use super::sites::{ALLOWED, BLOCKED, RESOLVER};
use crate::net::dns::{Answer, Question, Subject};

pub struct RequestLog(Receiver<String>);

impl RequestLog {
    /// What the servers have seen since the last call.
    pub fn take(&self) -> Vec<String> {
        let mut seen: Vec<_> = self.0.try_iter().collect();
        seen.dedup();
        seen
    }
}

/// Starts the servers in this thread's network namespace. They end with the process.
pub fn start() -> Result<RequestLog> {
    let (note, notes) = channel();
    for site in [ALLOWED, BLOCKED] {
        let (listener, note) = (TcpListener::bind((site.address, 80))?, note.clone());
        thread::spawn(move || web(site.name, &listener, &note));
    }
    let socket = UdpSocket::bind((RESOLVER, 53))?;
    thread::spawn(move || resolver(&socket, &note));
    Ok(RequestLog(notes))
}

fn web(name: &str, listener: &TcpListener, note: &Sender<String>) -> Result<()> {
    loop {
        let (mut stream, _) = listener.accept()?;
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        note.send(format!("{name}: {}", head.join(", ")))?;
        let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n");
    }
}

fn resolver(socket: &UdpSocket, note: &Sender<String>) -> Result<()> {
    let mut buffer = [0; 1500];
    loop {
        let (len, client) = socket.recv_from(&mut buffer)?;
        let Ok(question) = Question::parse(&buffer[..len]) else {
            continue;
        };
        let Subject::Host(name) = question.subject() else {
            continue;
        };
        note.send(format!("the resolver: a lookup of {name}"))?;
        let site = [ALLOWED, BLOCKED]
            .into_iter()
            .find(|site| site.name == name.as_str());
        let answer = site.map_or(Answer::empty(ResponseCode::NXDomain), |site| {
            question.answer_with(&[site.address.into()])
        });
        if let Some(reply) = question.reply(answer, false) {
            socket.send_to(&reply, client)?;
        }
    }
}
