//! Bodies that are changed as they stream through.

use std::error::Error;
use std::io::{self, ErrorKind, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};

pub type Body = Pin<Box<dyn hyper::body::Body<Data = Bytes, Error = io::Error>>>;

/// A change to the bytes of a body.
pub trait Filter: Unpin + 'static {
    /// Takes some or all of `input`.
    fn push(&mut self, input: &mut Bytes) -> io::Result<Bytes>;
    fn finish(&mut self) -> io::Result<Bytes>;
}

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Box::pin(Full::new(bytes.into()).map_err(|never| match never {}))
}

pub fn incoming(body: Incoming) -> Body {
    Box::pin(body.map_err(|error| {
        let cause = error.source().and_then(|it| it.downcast_ref::<io::Error>());
        io::Error::new(cause.map_or(ErrorKind::Other, io::Error::kind), error)
    }))
}

/// Trailers are dropped.
pub fn filtered(source: Body, filter: impl Filter) -> Body {
    Box::pin(Filtered::new(Bytes::new(), source, filter))
}

/// `first`, and then `rest`.
pub fn chain(first: Bytes, rest: Body) -> Body {
    Box::pin(Filtered {
        length: rest
            .size_hint()
            .exact()
            .map(|rest| rest + first.len() as u64),
        ..Filtered::new(first, rest, Unchanged)
    })
}

/// For a body that ends where its connection does. Many servers then close without TLS's
/// `close_notify`, and other clients accept that.
pub fn until_closed(source: Body) -> Body {
    Box::pin(Filtered {
        ends_at_close: true,
        ..Filtered::new(Bytes::new(), source, Unchanged)
    })
}

pub fn gunzip(source: Body) -> Body {
    filtered(source, MultiGzDecoder::new(Vec::new()))
}

/// The next bytes, or `None` at the end.
pub async fn next(body: &mut Body) -> io::Result<Option<Bytes>> {
    let frame = body.frame().await.transpose()?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Reads a body to its end. A client that is still sending would see a reset, and not the refusal.
pub async fn discard(mut body: Body) {
    while let Ok(Some(_)) = next(&mut body).await {}
}

struct Filtered<F> {
    input: Bytes,
    /// `None` once it has ended.
    source: Option<Body>,
    filter: F,
    ends_at_close: bool,
    /// The length of the whole output, if it is known.
    length: Option<u64>,
}

impl<F> Filtered<F> {
    fn new(input: Bytes, source: Body, filter: F) -> Self {
        Self {
            input,
            source: Some(source),
            filter,
            ends_at_close: false,
            length: None,
        }
    }
}

impl<F: Filter> hyper::body::Body for Filtered<F> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        while let Some(source) = &mut this.source {
            let output = if this.input.is_empty() {
                match ready!(Pin::new(source).poll_frame(context)) {
                    Some(Ok(frame)) => {
                        this.input = frame.into_data().unwrap_or_default();
                        continue;
                    }
                    Some(Err(error))
                        if !(this.ends_at_close && error.kind() == ErrorKind::UnexpectedEof) =>
                    {
                        return Poll::Ready(Some(Err(error)));
                    }
                    _ => this.source = None,
                }
                this.filter.finish()?
            } else {
                this.filter.push(&mut this.input)?
            };
            if !output.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(output))));
            }
        }
        Poll::Ready(None)
    }

    fn size_hint(&self) -> SizeHint {
        self.length.map(SizeHint::with_exact).unwrap_or_default()
    }
}

struct Unchanged;

impl Filter for Unchanged {
    fn push(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        Ok(std::mem::take(input))
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        Ok(Bytes::new())
    }
}

impl Filter for MultiGzDecoder<Vec<u8>> {
    fn push(&mut self, input: &mut Bytes) -> io::Result<Bytes> {
        // One write takes no more than fills the decoder's own buffer, however well that is compressed.
        let taken = self.write(input)?;
        self.flush()?;
        if taken == 0 && self.get_ref().is_empty() {
            return Err(ErrorKind::InvalidData.into());
        }
        input.advance(taken);
        Ok(std::mem::take(self.get_mut()).into())
    }

    fn finish(&mut self) -> io::Result<Bytes> {
        self.try_finish()?;
        Ok(std::mem::take(self.get_mut()).into())
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    #[test]
    fn gzip_is_decoded_in_small_steps_however_well_it_is_compressed() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
        encoder.write_all(&vec![0; 4 << 20]).unwrap();
        let mut input = Bytes::from(encoder.finish().unwrap().repeat(2));
        let mut decoder = MultiGzDecoder::new(Vec::new());
        let mut steps = Vec::new();
        while !input.is_empty() {
            steps.push(decoder.push(&mut input).unwrap().len());
        }
        steps.push(Filter::finish(&mut decoder).unwrap().len());
        assert_eq!(steps.iter().sum::<usize>(), 8 << 20);
        assert!(steps.iter().all(|step| *step <= 128 << 10), "{steps:?}");
    }
}
