//! The SOCKS5 handshake (RFC 1928). Only the CONNECT command is supported.

use std::net::IpAddr;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::net::http::Failure;

pub const VERSION: u8 = 5;
const NO_AUTH: u8 = 0;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;
const SUCCEEDED: u8 = 0;
const GENERAL_FAILURE: u8 = 1;
const NOT_ALLOWED: u8 = 2;
const HOST_UNREACHABLE: u8 = 4;
const NOT_SUPPORTED: u8 = 7;

/// Tells the client that its tunnel is open.
pub const OPENED: [u8; 10] = reply(SUCCEEDED);

/// Greets the client, and reads the host and port that it asks for.
pub async fn request(
    client: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> Result<(String, u16), Failure> {
    client.read_u8().await?;
    if !read_length_prefixed(client).await?.contains(&NO_AUTH) {
        client.write_all(&[VERSION, NO_METHOD]).await?;
        return Err(std::io::Error::other("the client insists on logging in").into());
    }
    client.write_all(&[VERSION, NO_AUTH]).await?;

    let [version, command, _, kind] = client.read_u32().await?.to_be_bytes();
    let host = match kind {
        IPV4 => IpAddr::from(client.read_u32().await?.to_be_bytes()).to_string(),
        IPV6 => IpAddr::from(client.read_u128().await?.to_be_bytes()).to_string(),
        NAME => String::from_utf8_lossy(&read_length_prefixed(client).await?).into_owned(),
        _ => return Err(Failure::Malformed("unknown address type")),
    };
    let port = client.read_u16().await?;
    if (version, command) != (VERSION, CONNECT) {
        return Err(Failure::Malformed("only CONNECT is served"));
    }
    Ok((host, port))
}

pub fn failure_reply(failure: &Failure) -> [u8; 10] {
    reply(match failure {
        Failure::Refused(_) => NOT_ALLOWED,
        Failure::Unreachable(_) => HOST_UNREACHABLE,
        Failure::Malformed(_) => NOT_SUPPORTED,
        _ => GENERAL_FAILURE,
    })
}

const fn reply(code: u8) -> [u8; 10] {
    [VERSION, code, 0, IPV4, 0, 0, 0, 0, 0, 0]
}

/// Reads a length, and that many bytes.
async fn read_length_prefixed(client: &mut (impl AsyncRead + Unpin)) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(bytes)
}
