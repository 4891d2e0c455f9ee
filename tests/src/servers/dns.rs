//! A scriptable DNS server on UDP and TCP that answers as a recursive resolver would.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::rdata::CNAME;
use hickory_proto::rr::{Name, RData, Record, RecordType};

use super::Log;
use crate::Lab;

const DEFAULT_TTL: u32 = 300;
const LONGEST_CHAIN: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Udp,
    Tcp,
}

#[derive(Clone, Debug)]
pub struct Query {
    /// In lower case, with no final dot.
    pub name: String,
    pub kind: RecordType,
    pub transport: Transport,
    pub bytes: Vec<u8>,
}

type Script = Box<dyn Fn(Message) -> Option<Vec<u8>> + Send>;

#[derive(Default)]
struct Zone {
    records: Vec<Record>,
    scripts: HashMap<Name, Script>,
}

#[derive(Clone, Default)]
pub struct Dns {
    zone: Arc<Mutex<Zone>>,
    log: Log<Query>,
}

/// A record for [`Dns::insert`] or for a script.
pub fn record(name: &str, ttl: u32, data: impl Into<RData>) -> Record {
    Record::from_rdata(absolute(name), ttl, data.into())
}

fn absolute(name: &str) -> Name {
    Name::from_ascii(format!("{name}.")).expect("a valid name")
}

impl Lab {
    /// One more DNS server, which knows no name yet.
    pub fn dns_at(&self, address: IpAddr) -> Dns {
        let address = SocketAddr::new(address, 53);
        let dns = Dns::default();
        let server = dns.clone();
        self.serve_datagrams(address, move |query| server.answer(query, Transport::Udp));
        let server = dns.clone();
        self.serve_streams(&address.into(), move |stream| {
            let server = server.clone();
            move || server.converse(stream)
        });
        dns
    }
}

impl Dns {
    pub fn add(&self, name: &str, addresses: impl IntoIterator<Item = IpAddr>) {
        for address in addresses {
            self.insert(record(name, DEFAULT_TTL, address));
        }
    }

    pub fn alias(&self, name: &str, target: &str) {
        self.insert(record(
            name,
            DEFAULT_TTL,
            RData::CNAME(CNAME(absolute(target))),
        ));
    }

    pub fn insert(&self, record: Record) {
        self.zone.lock().unwrap().records.push(record);
    }

    pub fn remove(&self, name: &str) {
        let name = absolute(name);
        self.zone
            .lock()
            .unwrap()
            .records
            .retain(|record| record.name != name);
    }

    /// Hands the honest reply for `name` to `script`, which returns the bytes to send, or none for silence.
    pub fn script(&self, name: &str, script: impl Fn(Message) -> Option<Vec<u8>> + Send + 'static) {
        self.zone
            .lock()
            .unwrap()
            .scripts
            .insert(absolute(name), Box::new(script));
    }

    pub fn seen(&self) -> Vec<Query> {
        self.log.seen()
    }

    /// How many queries had `text` in their name.
    pub fn asked(&self, text: &str) -> usize {
        self.seen()
            .iter()
            .filter(|query| query.name.contains(text))
            .count()
    }

    fn converse(&self, mut stream: impl Read + Write) -> std::io::Result<()> {
        loop {
            let mut length = [0; 2];
            stream.read_exact(&mut length)?;
            let mut query = vec![0; u16::from_be_bytes(length).into()];
            stream.read_exact(&mut query)?;
            if let Some(reply) = self.answer(&query, Transport::Tcp) {
                let length = u16::try_from(reply.len()).expect("a reply that TCP can frame");
                stream.write_all(&[&length.to_be_bytes()[..], &reply].concat())?;
            }
        }
    }

    fn answer(&self, bytes: &[u8], transport: Transport) -> Option<Vec<u8>> {
        let request = Message::from_vec(bytes).ok()?;
        let question = request.queries.first()?;
        self.log.push(Query {
            name: question
                .name
                .to_lowercase()
                .to_ascii()
                .trim_end_matches('.')
                .into(),
            kind: question.query_type,
            transport,
            bytes: bytes.to_vec(),
        });

        let mut reply = Message::response(request.metadata.id, request.metadata.op_code);
        reply.metadata.recursion_desired = request.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.add_query(question.clone());
        let zone = self.zone.lock().unwrap();
        zone.resolve(&question.name, question.query_type, &mut reply);
        if let Some(script) = zone.scripts.get(&question.name) {
            return script(reply);
        }
        let whole = reply.to_vec().ok()?;
        if transport == Transport::Udp && whole.len() > request.max_payload().into() {
            return reply.truncate().to_vec().ok();
        }
        Some(whole)
    }
}

impl Zone {
    fn resolve<'a>(&'a self, mut name: &'a Name, kind: RecordType, reply: &mut Message) {
        for _ in 0..LONGEST_CHAIN {
            let mut records = self
                .records
                .iter()
                .filter(|record| record.name == *name)
                .peekable();
            let Some(&first) = records.peek() else {
                reply.metadata.response_code = ResponseCode::NXDomain;
                return;
            };
            match &first.data {
                RData::CNAME(target) if kind != RecordType::CNAME => {
                    reply.add_answer(first.clone());
                    name = &target.0;
                }
                _ => {
                    reply.add_answers(
                        records
                            .filter(|record| record.record_type() == kind)
                            .cloned(),
                    );
                    return;
                }
            }
        }
    }
}
