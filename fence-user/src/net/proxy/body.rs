//! A request's body. Its framing is rebuilt, to prevent request smuggling at the next hop.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::failure::Failure;
use super::head::Request;

const MAX_LINE: u64 = 4096;

/// What is left of a body.
#[derive(Debug, PartialEq, Eq)]
pub enum Body {
    None,
    Sized(u64),
    /// With this many bytes left of the current chunk.
    Chunked(u64),
}

impl Body {
    /// Framing that two servers could read differently is refused.
    pub fn of(request: &Request) -> Result<Self, Failure> {
        let lengths: Vec<_> = request.fields.all("content-length").collect();
        let codings: Vec<_> = request.fields.all("transfer-encoding").collect();
        let body = match (&lengths[..], &codings[..]) {
            ([], []) => Some(Self::None),
            ([length], []) if length.iter().all(u8::is_ascii_digit) => {
                String::from_utf8_lossy(length)
                    .parse()
                    .ok()
                    .map(Self::Sized)
            }
            ([], [coding]) if coding.eq_ignore_ascii_case(b"chunked") && request.version > 0 => {
                Some(Self::Chunked(0))
            }
            _ => None,
        };
        body.ok_or(Failure::Malformed("the body's length is ambiguous"))
    }

    /// The header line that announces the body.
    pub fn field(&self) -> String {
        match self {
            Self::None => String::new(),
            Self::Sized(length) => format!("Content-Length: {length}\r\n"),
            Self::Chunked(_) => "Transfer-Encoding: chunked\r\n".into(),
        }
    }

    /// The next bytes to send on, or `None` at the end. Trailers are not among them.
    pub async fn next(
        &mut self,
        client: &mut (impl AsyncBufRead + Unpin),
    ) -> io::Result<Option<Vec<u8>>> {
        let left = match self {
            Self::None | Self::Sized(0) => return Ok(None),
            Self::Sized(left) => return take(client, left).await.map(Some),
            Self::Chunked(left) => left,
        };
        if *left == 0 {
            *left = match httparse::parse_chunk_size(&line(client).await?) {
                Ok(httparse::Status::Complete((_, size))) => size,
                _ => return Err(ErrorKind::InvalidData.into()),
            };
        }
        if *left == 0 {
            *self = Self::None;
            return Ok(Some(b"0\r\n\r\n".into()));
        }
        let data = take(client, left).await?;
        if *left == 0 && line(client).await? != b"\r\n" {
            return Err(ErrorKind::InvalidData.into());
        }
        let size = format!("{:x}\r\n", data.len());
        Ok(Some([size.as_bytes(), &data, b"\r\n"].concat()))
    }
}

async fn take(client: &mut (impl AsyncBufRead + Unpin), left: &mut u64) -> io::Result<Vec<u8>> {
    let ready = client.fill_buf().await?;
    let data = ready[..(*left).min(ready.len() as u64) as usize].to_vec();
    if data.is_empty() {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    client.consume(data.len());
    *left -= data.len() as u64;
    Ok(data)
}

async fn line(client: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    client.take(MAX_LINE).read_until(b'\n', &mut line).await?;
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn passed_on(rest: &str) -> Option<String> {
        let request = format!("POST http://a.test/ HTTP/1.1\r\n{rest}");
        let mut client = request.as_bytes();
        let mut body = Body::of(&Request::read(&mut client).await.ok()?).ok()?;
        let mut sent = Vec::new();
        while let Some(bytes) = body.next(&mut client).await.ok()? {
            sent.extend(bytes);
        }
        String::from_utf8(sent).ok()
    }

    #[tokio::test]
    async fn nothing_past_the_body_is_passed_on() {
        for (rest, expected) in [
            ("\r\nGET /", ""),
            ("Content-Length: 2\r\n\r\nabGET /", "ab"),
            (
                "Transfer-Encoding: Chunked\r\n\r\n02;x=y\r\nab\r\n0\r\nHost: b.test\r\n\r\nGET /",
                "2\r\nab\r\n0\r\n\r\n",
            ),
        ] {
            assert_eq!(passed_on(rest).await.as_deref(), Some(expected));
        }
    }

    #[tokio::test]
    async fn ambiguous_framing_is_refused() {
        for rest in [
            "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
            "Content-Length: +2\r\n\r\nab",
            "Content-Length : 2\r\n\r\nab",
            "Content-Length: 3\r\n\r\nab",
            "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
            "Transfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
            "Transfer-Encoding:\r\n chunked\r\n\r\n0\r\n\r\n",
            "Transfer-Encoding: chunked\r\n\r\n1\r\nab\r\n0\r\n\r\n",
        ] {
            assert_eq!(passed_on(rest).await, None, "{rest:?}");
        }
    }
}
