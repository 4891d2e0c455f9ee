//! WebSockets through a route. The server's messages are searched for the key like any other reply.

use std::io;
use std::rc::Rc;

use bytes::Bytes;
use fence_core::credentials::Redactions;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{HeaderMap, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::task::spawn_local;

use super::exchange::Reply;
use super::redact::Redactor;
use crate::net::http::Failure;
use crate::net::http::headers::lower_case_value;

const FINAL: u8 = 0x80;
/// Set by extensions, such as compression.
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const MAX_CONTROL: usize = 125;
/// A longer frame is passed on in fragments of this size.
const MAX_FRAGMENT: u64 = 1 << 20;

/// The job's side of an upgrade that it has asked for.
pub struct Handshake(OnUpgrade);

impl Handshake {
    /// If the job asks for a WebSocket, makes `outgoing` ask for one too. No other protocol is
    /// passed on: in HTTP/2, for one, the job could then send requests that nothing checks.
    pub fn begin(head: &mut Parts, outgoing: &mut HeaderMap) -> Option<Self> {
        if lower_case_value(&head.headers, header::UPGRADE) != "websocket" {
            return None;
        }
        let upgrade = head.extensions.remove::<OnUpgrade>()?;
        // A key cannot be found in a compressed message.
        outgoing.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        announce(outgoing);
        Some(Self(upgrade))
    }

    /// If the server has agreed, relays the messages on a task of their own.
    pub fn complete(
        handshake: Option<Self>,
        reply: &mut Reply,
        redactions: &Rc<Redactions>,
    ) -> Result<(), Failure> {
        if reply.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Ok(());
        }
        let unasked = || Failure::Unreachable("the server switched protocols unasked".into());
        let Self(job) = handshake.ok_or_else(unasked)?;
        let server = hyper::upgrade::on(&mut *reply);
        let redactions = Rc::clone(redactions);
        announce(reply.headers_mut());
        spawn_local(async move {
            let (job, server) = tokio::try_join!(job, server).map_err(io::Error::other)?;
            let (mut from_job, mut to_job) = tokio::io::split(TokioIo::new(job));
            let (from_server, mut to_server) = tokio::io::split(TokioIo::new(server));
            let up = async {
                tokio::io::copy(&mut from_job, &mut to_server).await?;
                to_server.shutdown().await
            };
            tokio::select! {
                Err(error) = up => Err(error),
                ended = relay(BufReader::new(from_server), &mut to_job, &redactions) => ended,
            }
        });
        Ok(())
    }
}

fn announce(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

/// Copies a server's frames (RFC 6455, section 5.2) until it closes or breaks the protocol.
async fn relay(
    mut server: impl AsyncRead + Unpin,
    job: &mut (impl AsyncWrite + Unpin),
    redactions: &Rc<Redactions>,
) -> io::Result<()> {
    let mut message = Redactor::new(redactions);
    loop {
        let flags = server.read_u8().await?;
        let mut left = match server.read_u8().await? {
            length @ ..126 => length.into(),
            126 => server.read_u16().await?.into(),
            127 => server.read_u64().await?,
            _ => return Err(io::Error::other("a server's frame is masked")),
        };
        let is_control = flags & CONTROL != 0;
        if flags & RESERVED != 0 || is_control && left > MAX_CONTROL as u64 {
            return Err(io::Error::other("a frame is malformed"));
        }
        let mut opcode = flags & !FINAL;
        loop {
            let mut payload = vec![0; left.min(MAX_FRAGMENT) as usize];
            server.read_exact(&mut payload).await?;
            left -= payload.len() as u64;
            let last = if left == 0 { flags & FINAL } else { 0 };
            let payload = if is_control {
                Vec::from_iter(redactions.apply(&payload).into_iter().take(MAX_CONTROL))
            } else {
                let start = message.push(payload.into());
                let end = if last == 0 {
                    Bytes::new()
                } else {
                    message.finish()
                };
                [start, end].concat()
            };
            job.write_all(&frame(last | opcode, &payload)).await?;
            job.flush().await?;
            if left == 0 {
                break;
            }
            opcode = 0;
        }
    }
}

fn frame(flags: u8, payload: &[u8]) -> Vec<u8> {
    let length = payload.len() as u64;
    let length = match length {
        ..126 => vec![length as u8],
        126..=0xffff => [&[126][..], &(length as u16).to_be_bytes()].concat(),
        _ => [&[127][..], &length.to_be_bytes()].concat(),
    };
    [&[flags][..], &length, payload].concat()
}

/// What the job gets of `input`, when `key` is the route's.
#[cfg(any(test, feature = "fuzzing"))]
pub fn fuzz_frames(input: &[u8], key: &str) -> Vec<u8> {
    let mut redactions = Redactions::default();
    redactions.add(key, "stand-in");
    let redactions = Rc::new(redactions);
    let mut output = Vec::new();
    let mut context = std::task::Context::from_waker(std::task::Waker::noop());
    let ended = std::pin::pin!(relay(input, &mut output, &redactions)).poll(&mut context);
    assert!(ended.is_ready());
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "secret-key";

    #[test]
    fn a_key_is_replaced_across_fragments_and_a_ping_between_them() {
        let ping = frame(0x89, b"?");
        let input = [frame(0x01, b"a secr"), ping.clone(), frame(0x80, b"et-key")];
        let expected = [frame(0x01, b"a "), ping, frame(0x80, b"stand-in")];
        assert_eq!(fuzz_frames(&input.concat(), KEY), expected.concat());
    }

    #[test]
    fn a_message_that_ends_as_the_key_starts_is_not_held_back() {
        let input = frame(0x81, b"no secret");
        assert_eq!(fuzz_frames(&input, KEY), input);
    }

    #[test]
    fn a_huge_frame_is_fragmented_and_a_compressed_one_ends_the_connection() {
        let payload = vec![b'x'; MAX_FRAGMENT as usize + 1];
        let input = [frame(0x82, &payload), frame(0xc1, b"deflated")];
        let expected = [frame(0x02, &payload[1..]), frame(0x80, b"x")];
        assert!(fuzz_frames(&input.concat(), KEY) == expected.concat());
    }
}
