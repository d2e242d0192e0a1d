//! The bodies of calls: looking at their start, and learning how they end, while every byte goes on unchanged.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};

/// Four times what the gateway accepts in one message. No more is ever held of a body.
const MOST_READ: usize = 4 << 20;

/// Called once with the call's gRPC status, or with `None` if it has ended without one.
pub type Report = Box<dyn FnOnce(Option<i32>) + Send>;

/// A body that is being passed on.
pub struct Relayed {
    /// What has been read ahead.
    held: VecDeque<hyper::Result<Frame<Bytes>>>,
    rest: Option<Incoming>,
    status: Option<i32>,
    report: Option<Report>,
}

impl Relayed {
    /// A call that fails outright has its status among its `headers`.
    pub fn new(body: Incoming, headers: &HeaderMap) -> Self {
        Self { held: VecDeque::new(), rest: Some(body), status: status_in(headers), report: None }
    }

    /// For an answer of the proxy's own.
    pub fn empty(status: i32) -> Self {
        Self { held: VecDeque::new(), rest: None, status: Some(status), report: None }
    }

    /// Reads ahead to the end of the body, or to the limit, and returns its data.
    pub async fn read_ahead(&mut self) -> Vec<u8> {
        let mut data = Vec::new();
        while let Some(rest) = self.rest.as_mut().filter(|_| data.len() <= MOST_READ) {
            let frame = rest.frame().await;
            match &frame {
                Some(Ok(frame)) => {
                    data.extend(frame.data_ref().into_iter().flatten());
                    self.status = self.status.or(frame.trailers_ref().and_then(status_in));
                }
                None | Some(Err(_)) => self.rest = None,
            }
            self.held.extend(frame);
        }
        data
    }

    pub fn status(&self) -> Option<i32> {
        self.status
    }

    pub fn report_to(&mut self, report: Report) {
        self.report = Some(report);
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = match (self.held.pop_front(), &mut self.rest) {
            (None, Some(rest)) => ready!(Pin::new(rest).poll_frame(context)),
            (held, _) => held,
        };
        let trailers = frame.iter().flatten().find_map(Frame::trailers_ref);
        self.status = self.status.or(trailers.and_then(status_in));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_empty() && self.rest.as_ref().is_none_or(Incoming::is_end_stream)
    }
}

impl Drop for Relayed {
    fn drop(&mut self) {
        if let Some(report) = self.report.take() {
            report(self.status);
        }
    }
}

fn status_in(headers: &HeaderMap) -> Option<i32> {
    headers.get("grpc-status")?.to_str().ok()?.parse().ok()
}
