//! The service under every `kube::Client` of ours: it adds the current credential, retries, and
//! gives up at the deadline.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{Request, Response, StatusCode};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use kube::client::{Body, Client};
use tokio::time::{sleep, timeout};
use tower::{BoxError, service_fn};

use super::access::Session;
use super::failure::{Class, Failure, server_silence};
use super::link::{Link, RUNTIME, Task};
use super::retry::{is_repeatable, pause};
use crate::util::deadline::{Deadline, brief};
use crate::util::threads::lock;

/// How long the first try of a read waits for an answer. The time doubles whenever it runs out.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(10);

/// The same for a write that can be repeated. It is long, so that two copies seldom overlap.
const FIRST_WRITE_TIMEOUT: Duration = Duration::from_secs(30);

/// A failure that lasted this long is reported with its duration.
const NOTABLE: Duration = Duration::from_secs(1);

type Answer = Response<BoxBody<Bytes, hyper::Error>>;

/// Whom a transport serves.
#[derive(Clone)]
pub(super) enum Purpose {
    /// One blocking call, whose requests all end by this deadline.
    Call(Deadline),
    /// One blocking call that takes the first failure for an answer.
    Probe(Deadline),
    /// A lasting watch. The function hears of each failure that delays its events.
    Watch(Arc<dyn Fn(&Failure) + Send + Sync>),
    /// A test's own client, which gets each answer as the server sent it.
    Test,
}

#[derive(Clone)]
struct Transport {
    link: Arc<Link>,
    purpose: Purpose,
}

/// A failed try, with the server's answer if there was one.
struct Setback {
    failure: Failure,
    answer: Option<Box<Answer>>,
    timed_out: bool,
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self { failure, answer: None, timed_out: false }
    }
}

/// A client that works on any runtime, because its requests run on the harness's.
pub(super) fn client(link: &Arc<Link>, purpose: Purpose, namespace: &str) -> Client {
    let transport = Transport { link: Arc::clone(link), purpose };
    let send = move |request| {
        let sending = RUNTIME.spawn(transport.clone().send(request));
        let task = Task(sending.abort_handle());
        async move {
            let _ends_with_this_future = task;
            Ok::<_, BoxError>(sending.await??)
        }
    };
    let _entered = RUNTIME.enter();
    Client::new(service_fn(send), namespace)
}

impl Transport {
    async fn send(self, request: Request<Body>) -> Result<Answer, Failure> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect_bytes().await?);
        match self.persist(&request).await {
            Ok(answer) => Ok(answer),
            Err(Setback { answer: Some(answer), .. }) if matches!(self.purpose, Purpose::Test) => Ok(*answer),
            Err(setback) => Err(setback.failure),
        }
    }

    async fn persist(&self, request: &Request<Bytes>) -> Result<Answer, Setback> {
        let deadline = match self.purpose {
            Purpose::Call(deadline) | Purpose::Probe(deadline) => deadline,
            Purpose::Watch(_) | Purpose::Test => Deadline::after(self.link.patience),
        };
        let (repeatable, began) = (is_repeatable(request), Instant::now());
        let mut limit = match self.purpose {
            // Giving up on a try is of no use if it cannot be repeated. A test's request may be slow by design.
            _ if !repeatable => deadline.budget(),
            Purpose::Test => deadline.budget(),
            _ if request.method().is_safe() => FIRST_READ_TIMEOUT,
            _ => FIRST_WRITE_TIMEOUT,
        };
        let (mut failures, mut refusals, mut earlier) = (0, 0, None);
        let mut last = loop {
            let sent = Instant::now();
            let setback = match self.try_once(request, deadline, limit).await {
                Ok(answer) => return Ok(answer),
                Err(setback) => setback,
            };
            failures += 1;
            refusals += u32::from(setback.failure.class == Class::Untrusted);
            if !self.note(&setback.failure, sent, repeatable, refusals) {
                return Err(setback);
            }
            // The last try is usually cut short, so the one before it explains more.
            if deadline.passed() {
                break earlier.filter(|earlier: &Setback| !earlier.timed_out).unwrap_or(setback);
            }
            if setback.timed_out {
                limit *= 2;
            }
            // A pause that does not fit is sat out all the same, or the caller would ask again too soon.
            sleep(pause(failures, setback.failure.retry_after).min(deadline.remaining())).await;
            if deadline.passed() {
                break setback;
            }
            earlier = Some(setback);
        };
        if began.elapsed() >= NOTABLE && !last.timed_out {
            last.failure.cause += &format!(" (tried for {})", brief(deadline.budget()));
        }
        Err(last)
    }

    /// Records a failure, and says whether to try again.
    fn note(&self, failure: &Failure, sent: Instant, repeatable: bool, refusals: u32) -> bool {
        if let (Purpose::Watch(report), Class::Unreachable | Class::Uncertain) = (&self.purpose, failure.class) {
            report(failure);
        }
        if matches!(self.purpose, Purpose::Probe(_)) {
            return false;
        }
        let mut history = lock(&self.link.history);
        if failure.class != Class::Final {
            history.failed(failure, sent);
        }
        history.allows_retry(failure, repeatable, refusals)
    }

    async fn try_once(&self, request: &Request<Bytes>, deadline: Deadline, limit: Duration) -> Result<Answer, Setback> {
        let timed_out = |failure| Setback { failure, answer: None, timed_out: true };
        let session = timeout(deadline.remaining(), self.link.session()).await;
        let session = session.map_err(|_| timed_out(self.link.slow_session(deadline)))??;
        let outcome = timeout(limit.min(deadline.remaining()), self.exchange(&session, request)).await;
        let outcome = outcome.unwrap_or_else(|_| {
            session.stalled.store(true, Relaxed);
            let waited = if deadline.passed() { deadline.budget() } else { limit };
            Err(timed_out(Failure::new(Class::Uncertain, server_silence(waited))))
        });
        match outcome.as_ref().err().map(|setback| setback.failure.class) {
            None | Some(Class::Final) => {
                session.accepted.store(true, Relaxed);
                lock(&self.link.history).answered();
            }
            Some(Class::Untrusted) => session.refused.store(true, Relaxed),
            Some(_) => {}
        }
        outcome
    }

    /// Reads the whole answer unless it is a stream, so that one that is cut short is retried too.
    async fn exchange(&self, session: &Session, request: &Request<Bytes>) -> Result<Answer, Setback> {
        let sent = session.send(request.clone().map(Body::from)).await;
        let answer = sent.map_err(|error| Failure::of_connection(&*error, session))?;
        let succeeded = answer.status().as_u16() < 300;
        let is_watch = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        if succeeded && (is_watch || matches!(self.purpose, Purpose::Test)) {
            return Ok(answer.map(BodyExt::boxed));
        }
        let (head, body) = answer.into_parts();
        let body = body.collect().await.map_err(|error| Failure::of_connection(&error, session))?.to_bytes();
        // A test that sends a credential of its own wants to see that one refused.
        let is_wanted = head.status == StatusCode::UNAUTHORIZED && request.headers().contains_key(AUTHORIZATION);
        let failure = (!succeeded && !is_wanted).then(|| Failure::of_answer(&head, &body, session));
        let answer = Response::from_parts(head, Full::new(body).map_err(|never| match never {}).boxed());
        match failure {
            Some(failure) => Err(Setback { failure, answer: Some(Box::new(answer)), timed_out: false }),
            None => Ok(answer),
        }
    }
}
