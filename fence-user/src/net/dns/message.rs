//! Queries from the job, and replies to them.

use std::net::IpAddr;

use fence_core::firewall::{Lookup, RecordKind, Subject};
use fence_core::policy::HostName;
use fence_sys::ip_socket::Transport;
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};

/// The largest datagram that crosses the internet unfragmented.
pub(super) const SAFE_PAYLOAD: u16 = 1232;
const HEADER: usize = 12;
/// The offset of a header's first byte of flags, and two of those.
pub(super) const FLAGS: usize = 2;
const IS_RESPONSE: u8 = 0x80;
pub(super) const IS_TRUNCATED: u8 = 0x02;
/// The negative-caching TTL, in seconds, for a NODATA answer with no SOA record. Without it, every
/// lookup of a name with no IPv6 address would go upstream.
const NO_DATA_TTL: u32 = 5;
/// A CNAME chain longer than this is treated as a loop.
const MAX_CHAIN: usize = 16;

/// The SRV service labels allowed under a listed host. The list is fixed, since an arbitrary label
/// could carry data out to the host's name servers.
const SERVICES: [&str; 18] = [
    "etcd-client",
    "etcd-client-ssl",
    "grpclb",
    "http",
    "https",
    "imap",
    "imaps",
    "kerberos",
    "ldap",
    "ldaps",
    "minecraft",
    "mongodb",
    "postgresql",
    "sip",
    "sips",
    "submission",
    "xmpp-client",
    "xmpp-server",
];

/// One well-formed query.
pub struct Question {
    id: u16,
    query: Query,
    lookup: Lookup,
    recursion_desired: bool,
    /// The client's EDNS UDP payload size, if it sent one.
    payload: Option<u16>,
}

/// What is known about a name and type.
#[derive(Clone, Debug)]
pub struct Answer {
    pub code: ResponseCode,
    pub records: Vec<Record>,
    /// In seconds.
    pub ttl: u32,
}

impl Question {
    /// Parses a query. If it is invalid, returns the error reply to send, if there should be one.
    pub fn parse(bytes: &[u8]) -> Result<Self, Option<Vec<u8>>> {
        let header = bytes
            .first_chunk::<HEADER>()
            .filter(|header| header[FLAGS] & IS_RESPONSE == 0)
            .ok_or(None)?;
        let id = u16::from_be_bytes([header[0], header[1]]);
        let error_reply = |code| Message::error_msg(id, OpCode::Query, code).to_vec().ok();
        let message = Message::from_vec(bytes).map_err(|_| error_reply(ResponseCode::FormErr))?;
        if message.metadata.op_code != OpCode::Query {
            return Err(error_reply(ResponseCode::NotImp));
        }
        let [query] = message
            .queries
            .try_into()
            .map_err(|_| error_reply(ResponseCode::FormErr))?;
        let payload = message.edns.as_ref().map(Edns::max_payload);
        Ok(Self {
            id,
            lookup: Lookup {
                subject: subject_of(&query),
                kind: kind_of(&query),
            },
            query,
            recursion_desired: message.metadata.recursion_desired,
            payload,
        })
    }

    pub fn kind(&self) -> RecordType {
        self.query.query_type
    }

    pub fn name(&self) -> &Name {
        &self.query.name
    }

    /// What the firewall decides on.
    pub fn lookup(&self) -> &Lookup {
        &self.lookup
    }

    pub fn subject(&self) -> &Subject {
        &self.lookup.subject
    }

    /// Builds a local answer from those of `addresses` that have the requested type.
    pub fn answer_with(&self, addresses: &[IpAddr]) -> Answer {
        let record =
            |address: &IpAddr| Record::from_rdata(self.name().clone(), 0, RData::from(*address));
        let records = addresses
            .iter()
            .map(record)
            .filter(|record| record.record_type() == self.kind());
        Answer {
            records: records.collect(),
            ..Answer::empty(ResponseCode::NoError)
        }
    }

    /// An empty reply with the TC bit, which tells the client to ask again over TCP.
    pub fn retry_over_tcp(&self) -> Option<Vec<u8>> {
        let mut reply = self.reply(Answer::empty(ResponseCode::NoError), Transport::Udp)?;
        *reply.get_mut(FLAGS)? |= IS_TRUNCATED;
        Some(reply)
    }

    pub fn reply(&self, answer: Answer, transport: Transport) -> Option<Vec<u8>> {
        let mut reply = Message::new(self.id, MessageType::Response, OpCode::Query);
        reply.metadata.recursion_desired = self.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.metadata.response_code = answer.code;
        reply.queries.push(self.query.clone());
        reply.answers = answer.records;
        for record in &mut reply.answers {
            record.ttl = record.ttl.min(answer.ttl);
            // Some clients vary the case of a name, and want it back as they sent it.
            if record.name == self.query.name {
                record.name = self.query.name.clone();
            }
        }
        reply.edns = self.payload.map(|_| edns());
        let limit = match transport {
            Transport::Tcp => u16::MAX,
            Transport::Udp => self.payload.unwrap_or(0).max(512),
        };
        match reply.to_vec() {
            Ok(bytes) if bytes.len() <= limit.into() => Some(bytes),
            _ => reply.truncate().to_vec().ok(),
        }
    }
}

fn subject_of(query: &Query) -> Subject {
    let Some(name) = HostName::from_labels(query.name.iter()) else {
        let text = query.name.to_ascii();
        // The root's name is a lone dot, and keeps it.
        let without_dot = text.strip_suffix('.').filter(|rest| !rest.is_empty());
        return Subject::Invalid(without_dot.unwrap_or(&text).into());
    };
    if query.query_type == RecordType::PTR
        && let Ok(net) = query.name.parse_arpa_name()
        && net.prefix_len() == net.max_prefix_len()
    {
        let address = net.addr();
        return Subject::Reverse { address, name };
    }
    match served_host(name.as_str(), query.query_type) {
        Some(host) => Subject::Service(host),
        None => Subject::Host(name),
    }
}

/// The host that `name` is a well-known service of: `example.com` for `_https._tcp.example.com`.
fn served_host(name: &str, kind: RecordType) -> Option<HostName> {
    let host = match kind {
        RecordType::SRV => {
            let (service, rest) = name.strip_prefix('_')?.split_once("._")?;
            let (transport, host) = rest.split_once('.')?;
            (SERVICES.contains(&service) && ["tcp", "udp", "tls"].contains(&transport))
                .then_some(host)?
        }
        RecordType::TXT => name.strip_prefix("_grpc_config.")?,
        _ => return None,
    };
    host.parse().ok()
}

fn kind_of(query: &Query) -> RecordKind {
    use RecordType::{A, AAAA, CAA, CNAME, HTTPS, MX, NAPTR, NS, SOA, SRV, SSHFP, SVCB, TXT};
    if query.query_class != DNSClass::IN {
        return RecordKind::Withheld;
    }
    match query.query_type {
        A | AAAA | CAA | CNAME | MX | NAPTR | NS | SOA | SRV | SSHFP | TXT => RecordKind::Common,
        HTTPS | SVCB => RecordKind::Withheld,
        _ => RecordKind::Rare,
    }
}

/// `host` as a DNS name for a query.
pub fn wire_name(host: &HostName) -> Option<Name> {
    Name::from_labels(host.as_str().split('.').map(str::as_bytes)).ok()
}

pub(super) fn edns() -> Edns {
    let mut edns = Edns::new();
    edns.set_max_payload(SAFE_PAYLOAD);
    edns
}

impl Answer {
    pub fn empty(code: ResponseCode) -> Self {
        Self {
            code,
            records: Vec::new(),
            ttl: 0,
        }
    }

    /// Keeps only the records of an upstream `reply` that are on the CNAME chain of the queried
    /// name.
    pub(super) fn from_reply(query: &Query, reply: &Message) -> Self {
        let records_of = |name: &Name, kind| {
            let wanted = |record: &&Record| {
                record.name == *name
                    && record.record_type() == kind
                    && record.dns_class == DNSClass::IN
            };
            reply
                .answers
                .iter()
                .filter(wanted)
                .cloned()
                .collect::<Vec<_>>()
        };
        let mut records = Vec::new();
        let mut name = query.name.clone();
        while query.query_type != RecordType::CNAME && records.len() < MAX_CHAIN {
            let Some(link) = records_of(&name, RecordType::CNAME).into_iter().next() else {
                break;
            };
            let RData::CNAME(target) = &link.data else {
                break;
            };
            name = target.0.clone();
            records.push(link);
        }
        let found = records_of(&name, query.query_type);
        let ttl_in_soa = reply
            .authorities
            .iter()
            .find_map(|record| match &record.data {
                RData::SOA(soa) => Some(soa.minimum.min(record.ttl)),
                _ => None,
            });
        let exists = reply.metadata.response_code == ResponseCode::NoError;
        let default_ttl = if exists { NO_DATA_TTL } else { 0 };
        let negative_ttl = found.is_empty().then(|| ttl_in_soa.unwrap_or(default_ttl));
        records.extend(found);
        let ttl = records
            .iter()
            .map(|record| record.ttl)
            .chain(negative_ttl)
            .min()
            .unwrap_or(0);
        // Treat a TTL with the top bit set as zero: no correct server sends one.
        Self {
            code: reply.metadata.response_code,
            records,
            ttl: if ttl > i32::MAX as u32 { 0 } else { ttl },
        }
    }

    /// The hosts that its SRV records name.
    pub fn service_targets(&self) -> impl Iterator<Item = HostName> {
        self.records.iter().filter_map(|record| match &record.data {
            RData::SRV(service) => HostName::from_labels(service.target.iter()),
            _ => None,
        })
    }

    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.records
            .iter()
            .filter_map(|record| record.data.ip_addr())
            .map(|address| address.to_canonical())
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::rdata::CNAME;

    use super::*;

    fn question(labels: &[&[u8]], kind: RecordType) -> Question {
        let mut message = Message::query();
        message.add_query(Query::query(
            Name::from_labels(labels.iter().copied()).unwrap(),
            kind,
        ));
        Question::parse(&message.to_vec().unwrap()).ok().unwrap()
    }

    #[test]
    fn a_dot_or_nul_inside_a_label_makes_no_host() {
        for label in [&b"a.b"[..], b"a\0"] {
            assert!(matches!(
                question(&[label, b"test"], RecordType::A).subject(),
                Subject::Invalid(_)
            ));
        }
    }

    #[test]
    fn only_well_known_services_are_credited_to_their_host() {
        let subject = |service: &[u8]| {
            question(&[service, b"_tcp", b"a", b"test"], RecordType::SRV)
                .lookup
                .subject
        };
        assert!(matches!(subject(b"_https"), Subject::Service(host) if host.as_str() == "a.test"));
        assert!(
            matches!(subject(b"_secret"), Subject::Host(host) if host.as_str() == "_secret._tcp.a.test")
        );
    }

    #[test]
    fn only_addresses_on_the_chain_count() {
        let name = |text| Name::from_ascii(text).unwrap();
        let address = |owner, last| {
            Record::from_rdata(name(owner), 60, IpAddr::from([192, 0, 2, last]).into())
        };
        let link = Record::from_rdata(name("a.test."), 30, RData::CNAME(CNAME(name("cdn.test."))));
        let mut reply = Message::response(1, OpCode::Query);
        reply.add_answers([address("stray.test.", 1), address("CDN.test.", 2), link]);
        reply.add_additional(address("cdn.test.", 3));
        let answer = Answer::from_reply(&Query::query(name("a.test."), RecordType::A), &reply);
        assert_eq!(
            answer.addresses().collect::<Vec<_>>(),
            [IpAddr::from([192, 0, 2, 2])]
        );
        assert_eq!((answer.records.len(), answer.ttl), (2, 30));
    }
}
