use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::SendRequest;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use sandbox_harness_core::attempt::proxied::Answer;
use sandbox_harness_core::model::item::{Item, Noun};
use sandbox_harness_core::model::timeline::Verb;
use sandbox_harness_core::util::threads::lock;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::methods::Method;
use super::*;
use crate::port::RUNTIME;

/// Lets every call through, and keeps each answer.
#[derive(Clone, Default)]
struct Answers(Arc<Mutex<Vec<Answer>>>);

impl Witness for Answers {
    fn identify(&self, _: Peer) -> Arc<dyn Caller> {
        Arc::new(self.clone())
    }
}

impl Caller for Answers {
    fn called(&self, _: &str, _: Verb, _: Option<String>) -> Report {
        Box::new(drop)
    }

    fn oversee(&self, call: &mut HeldCall) -> Result<()> {
        let (_, answer) = call.send(Duration::from_secs(60));
        lock(&self.0).push(answer);
        Ok(())
    }
}

/// A gateway that answers each call with its own body, and with its path in a trailer.
fn echo() -> Port {
    let answer = |request: Request<hyper::body::Incoming>| async move {
        let trailers = [("grpc-status", "0"), ("path", request.uri().path())]
            .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let body = Full::new(request.into_body().collect().await.unwrap().to_bytes());
        Ok::<_, Infallible>(Response::new(
            body.with_trailers(std::future::ready(Some(Ok(HeaderMap::from_iter(trailers))))),
        ))
    };
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    Port::open(0, move |client, _| {
        let connection = server.serve_connection(TokioIo::new(client), service_fn(answer));
        async move { drop(connection.await) }
    })
    .unwrap()
}

fn proxy_for(gateway: &Port, answers: &Answers) -> Port {
    open(Upstream::new(&format!("http://127.0.0.1:{}", gateway.number()), None).unwrap(), Arc::new(answers.clone()))
        .unwrap()
}

async fn connect(port: &Port) -> SendRequest<Full<Bytes>> {
    let stream = TcpStream::connect(("127.0.0.1", port.number())).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    tokio::spawn(connection);
    sender
}

fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    [&[number << 3 | 2, value.as_ref().len() as u8], value.as_ref()].concat()
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

fn created(id: &str, name: &str) -> Vec<u8> {
    framed(&field(1, field(1, [field(1, id), field(2, name), field(7, "team")].concat())))
}

#[test]
fn a_malformed_or_unknown_message_passes_untouched_and_the_proxy_goes_on() {
    let (gateway, answers) = (echo(), Answers::default());
    let proxy = proxy_for(&gateway, &answers);
    RUNTIME.block_on(async {
        let mut sender = connect(&proxy).await;
        for seed in 0..600 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let noise = Vec::from_iter((0..rng.usize(..200)).map(|_| rng.u8(..)));
            let mut damaged = created("id", "name");
            let at = rng.usize(..damaged.len());
            damaged[at] = rng.u8(..);
            let nested_groups = framed(&[11; 5000]);
            let body = if seed == 0 {
                vec![7; 9 << 20]
            } else {
                rng.choice([framed(&noise), noise, damaged, nested_groups]).unwrap()
            };
            let methods =
                ["CreateSandbox", "DeleteSandbox", "ImportProviderProfiles", "CreateProvider", "GetSandbox", "Unheard"];
            let path = format!("/openshell.v1.OpenShell/{}", methods[seed as usize % methods.len()]);

            let request = Request::post(format!("http://localhost{path}")).body(Full::from(body.clone())).unwrap();
            let reply = sender.send_request(request).await.unwrap().into_body().collect().await.unwrap();
            assert_eq!(reply.trailers().unwrap()["path"], path, "seed {seed}");
            assert!(reply.to_bytes() == body, "seed {seed}");
        }
    });
    assert_eq!(lock(&answers.0).len(), 400, "the witness has seen each create and delete");
}

#[test]
fn what_is_not_http2_is_copied_as_bytes() {
    let gateway = Port::open(0, |mut client, _| async move {
        let (mut from, mut to) = client.split();
        let _ = tokio::io::copy(&mut from, &mut to).await;
    })
    .unwrap();
    let proxy = proxy_for(&gateway, &Answers::default());
    for sent in [&b"GET /healthz HTTP/1.1\r\nUpgrade: websocket\r\n\r\n"[..], &[22, 3, 1, 0, 2, 9, 9]] {
        let echoed = RUNTIME.block_on(async {
            let (mut stream, mut echoed) =
                (TcpStream::connect(("127.0.0.1", proxy.number())).await.unwrap(), vec![0; sent.len()]);
            stream.write_all(sent).await.unwrap();
            stream.read_exact(&mut echoed).await.map(|_| echoed).unwrap()
        });
        assert_eq!(echoed, sent);
    }
}

#[test]
fn a_create_is_read_in_the_form_of_either_release() {
    let create = Method::at("/openshell.v1.OpenShell/CreateSandbox").unwrap();
    let wanted = [Item::named(Noun::Sandbox, "team", "db")];
    for workspace in [field(5, "team"), field(7, field(1, "team"))] {
        assert_eq!(create.subjects(&framed(&[field(2, "db"), workspace].concat())), wanted);
    }
    let mut made = wanted[0].clone();
    made.id = "7".into();
    assert_eq!(create.answer(&wanted, Some(0), &created("7", "db")), Answer::Made(vec![made]));
    assert_eq!(
        [Some(6), Some(14), None, Some(0)].map(|status| create.answer(&wanted, status, &[])),
        [Answer::Refused, Answer::Unknown, Answer::Unknown, Answer::Unknown]
    );
}

#[test]
fn a_gateway_that_hangs_up_costs_the_caller_its_connection_and_not_only_its_call() {
    let gateway = Port::open(0, |mut client, _| async move {
        let mut received = Vec::new();
        while !received.ends_with(b"last words") && client.read_buf(&mut received).await.is_ok_and(|length| length > 0)
        {
        }
    })
    .unwrap();
    let proxy = proxy_for(&gateway, &Answers::default());
    let request = Request::post("http://localhost/any").body(Full::from("last words")).unwrap();
    let error = RUNTIME.block_on(async { connect(&proxy).await.send_request(request).await.unwrap_err() });
    assert!(!format!("{error:?}").contains("Reset("), "{error:?}");
}
