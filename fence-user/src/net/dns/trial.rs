//! The lookups of `fence doctor`.

use std::io;
use std::net::SocketAddr;

use hickory_proto::op::Query;
use hickory_proto::rr::{Name, RecordType};

use super::config::HostFiles;
use super::upstream;

pub const OUTSIDE_NAME: &str = "example.com";

/// The name server that the job of `fence doctor` is to ask.
pub fn server_for_job() -> Option<SocketAddr> {
    let servers = HostFiles::of_host().resolv_conf().servers().addresses;
    // A host may list an IPv6 server and have IPv6 switched off.
    servers.iter().copied().min_by_key(SocketAddr::is_ipv6)
}

/// Whether the host's resolvers answer a query like the one fence sends for a listed name.
pub async fn upstream_answers() -> io::Result<bool> {
    let servers = HostFiles::of_host().resolv_conf().servers();
    Ok(upstream::ask(&servers, &question(OUTSIDE_NAME)?)
        .await
        .is_some())
}

fn question(host: &str) -> io::Result<Query> {
    let name = Name::from_ascii(format!("{host}.")).map_err(io::Error::other)?;
    Ok(Query::query(name, RecordType::A))
}
