//! The gateway's port: HTTP/2 without TLS, and who may call it.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::Gateway;
use super::call::Call;
use crate::Behaviour;
use crate::grpc::{self, BEHAVIOUR_HEADER, Body, Method, Received, Status, TOKEN_HEADER, from_header};
use crate::server::{GATEWAY_FILE, NO_CREDENTIALS, listen};

/// How long a caller may take to send its message.
const LONGEST_REQUEST: Duration = Duration::from_secs(60);

/// What the gateway knows about one connection.
struct Connection {
    client: SocketAddr,
    server: SocketAddr,
    token: String,
    /// For calls that bring none, as an SDK's do.
    default_behaviour: Behaviour,
    /// Finding this out takes time, so it waits for a call that has no token.
    is_this_users: OnceLock<bool>,
}

impl Gateway {
    pub(super) async fn serve(self: &Arc<Self>) -> Result<()> {
        let default_behaviour = Behaviour::from_environment()?;
        let (listener, ready) = listen(&self.scratch.join(GATEWAY_FILE)).await?;
        log!("the simulated gateway listens on {}", ready.endpoint);
        loop {
            let (socket, client) = listener.accept().await?;
            let connection = Connection {
                client,
                server: listener.local_addr()?,
                token: ready.token.clone(),
                default_behaviour: default_behaviour.clone(),
                is_this_users: OnceLock::new(),
            };
            tokio::spawn(Arc::clone(self).serve_connection(socket, Arc::new(connection)));
        }
    }

    async fn serve_connection(self: Arc<Self>, socket: TcpStream, connection: Arc<Connection>) -> Result<()> {
        socket.set_nodelay(true)?;
        let service = service_fn(move |request| {
            let ends_with_caller = connection.default_behaviour.faults.ends_with_caller;
            let answer = Arc::clone(&self).answer(Arc::clone(&connection), request);
            async move {
                // The safeguard: a task of its own runs to its end even if the client dies.
                let answered = if ends_with_caller { Ok(answer.await) } else { tokio::spawn(answer).await };
                Ok::<_, Infallible>(respond(answered.unwrap_or_else(|panic| Err(Status::Internal.error(panic)))))
            }
        });
        Ok(http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service).await?)
    }

    async fn answer(self: Arc<Self>, connection: Arc<Connection>, request: Request<Incoming>) -> Result<Body> {
        let (head, body) = request.into_parts();
        connection.admit(&head.headers)?;
        let behaviour = match head.headers.get(BEHAVIOUR_HEADER) {
            Some(json) => serde_json::from_str(&from_header(json)).context("the CLI is not this simulator's")?,
            None => connection.default_behaviour.clone(),
        };
        if behaviour.faults.gateway_down {
            return Err(Status::Unavailable.error("simulated fault"));
        }
        let path = head.uri.path();
        let missing = || Status::Unimplemented.error(format_args!("the simulator does not have {path}"));
        let method = Method::at(path, &behaviour).ok_or_else(missing)?;
        let received = timeout(LONGEST_REQUEST, Received::read(body)).await.context("the request never ended")??;
        self.handle(&Call::new(method, behaviour, received.message()?)?).await
    }
}

impl Connection {
    /// An SDK cannot send the token, so a call without one is admitted if it comes from this user.
    fn admit(&self, headers: &HeaderMap) -> Result<()> {
        let look = || sandbox_e2e_peer::is_from_this_user(Ok(self.client), Ok(self.server));
        let is_admitted = match headers.get(TOKEN_HEADER) {
            Some(token) => from_header(token) == self.token,
            None => *self.is_this_users.get_or_init(look),
        };
        if is_admitted { Ok(()) } else { Err(Status::Unauthenticated.error(NO_CREDENTIALS)) }
    }
}

/// As on the real gateway, a refusal has its status in the headers, and no body.
fn respond(result: Result<Body>) -> Response<Body> {
    let mut response = Response::default();
    match result {
        Ok(body) => *response.body_mut() = body,
        Err(error) => *response.headers_mut() = Status::trailers(Err(error)),
    }
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(grpc::CONTENT_TYPE));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_decides_by_itself_and_without_one_only_this_user_is_admitted() {
        let admits = |token: Option<&str>, is_this_users: bool| {
            let address = SocketAddr::from(([127, 0, 0, 1], 1));
            let connection = Connection {
                client: address,
                server: address,
                token: "right".into(),
                default_behaviour: Behaviour::default(),
                is_this_users: is_this_users.into(),
            };
            let mut headers = HeaderMap::new();
            if let Some(token) = token {
                headers.insert(TOKEN_HEADER, grpc::to_header(token));
            }
            connection.admit(&headers).is_ok()
        };
        assert!(admits(Some("right"), false) && admits(None, true));
        assert!(!admits(Some("wrong"), true) && !admits(None, false));
    }
}
