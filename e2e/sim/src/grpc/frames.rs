//! gRPC messages in an HTTP/2 body. Each has a byte that says whether it is compressed, then its length.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use anyhow::{Result, ensure};
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use hyper::HeaderMap;
use hyper::body::{Body as _, Bytes, Frame, Incoming};

use super::Status;

const LONGEST_BODY: usize = 16 << 20;

/// A body to send. The default has no frames, so its headers end the HTTP/2 stream.
#[derive(Default)]
pub(crate) struct Body(Option<BoxStream<'static, Frame<Bytes>>>);

impl Body {
    pub(crate) fn streaming(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Self {
        Self(Some(frames.boxed()))
    }

    pub(crate) fn request(message: &[u8]) -> Self {
        Self::streaming(stream::iter([data_frame(message)]))
    }

    pub(crate) fn reply(message: &[u8]) -> Self {
        Self::streaming(stream::iter([data_frame(message), Frame::trailers(Status::trailers(Ok(())))]))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(frames) = &mut self.0 else { return Poll::Ready(None) };
        frames.poll_next_unpin(context).map(|frame| frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }
}

pub(crate) fn data_frame(message: &[u8]) -> Frame<Bytes> {
    let length = (message.len() as u32).to_be_bytes();
    Frame::data([&[0], &length[..], message].concat().into())
}

/// A body that has been read to its end.
#[derive(Default)]
pub(crate) struct Received {
    data: Vec<u8>,
    pub(crate) trailers: Option<HeaderMap>,
}

impl Received {
    pub(crate) async fn read(mut body: Incoming) -> Result<Self> {
        let mut received = Self::default();
        while let Some(frame) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await {
            match frame?.into_data() {
                Ok(data) => received.data.extend_from_slice(&data),
                Err(frame) => received.trailers = frame.into_trailers().ok(),
            }
            ensure!(received.data.len() <= LONGEST_BODY, "the message is longer than {LONGEST_BODY} bytes");
        }
        Ok(received)
    }

    /// The body's only message.
    pub(crate) fn message(&self) -> Result<&[u8]> {
        match self.data.split_first_chunk() {
            Some((&[0, a, b, c, d], message)) if u32::from_be_bytes([a, b, c, d]) as usize == message.len() => {
                Ok(message)
            }
            _ => Err(Status::Internal.error("expected one message that is not compressed")),
        }
    }
}
