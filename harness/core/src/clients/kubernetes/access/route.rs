//! The way to the API server: its URL, and the proxy in between, if any.
//!
//! kube's proxies come only with kube's TLS. They also send no login to a SOCKS proxy, apply `NO_PROXY`
//! to `proxy-url`, and take loopback through the proxy. Its connections have no TCP keepalive.

use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt, TryFutureExt};
use http::Uri;
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use kube::config::Cluster;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tower::{BoxError, Service, ServiceExt};

use crate::clients::environment::Environment;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// TCP keepalive finds a connection that was dropped on the way. A watch on it would stay silent for ever.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// The URL in `server`. It may have a path, which is put in front of every request's.
pub(super) fn server_url(server: &str) -> Result<Uri, String> {
    let server = server.trim();
    // kubectl takes a bare HOST:PORT for plain HTTP.
    let url = if server.contains("://") { server.parse() } else { format!("http://{server}").parse::<Uri>() };
    let is_usable = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    url.ok().filter(is_usable).ok_or_else(|| "`server` is not a URL such as https://HOST:6443".into())
}

/// The proxy for `server`: the cluster's `proxy-url`, or else the one that the environment names.
pub(super) fn proxy(server: &Uri, cluster: &Cluster, environment: &Environment) -> Result<Option<Intercept>, String> {
    let variable = |name: &str| environment.text(name).or_else(|| environment.text(&name.to_lowercase()));
    let (source, url) = if let Some(url) = &cluster.proxy_url {
        ("`proxy-url`", url.trim().to_owned())
    } else {
        let name = if server.scheme_str() == Some("https") { "HTTPS_PROXY" } else { "HTTP_PROXY" };
        match variable(name).filter(|_| !is_exempt(server, &variable("NO_PROXY").unwrap_or_default())) {
            Some(url) => (name, url),
            None => return Ok(None),
        }
    };
    // The URL is not quoted, because it may hold a password.
    let found = Matcher::builder().all(url).build_lossy().intercept(server);
    let found = found.filter(|proxy| matches!(proxy.uri().scheme_str(), Some("http" | "https" | "socks5" | "socks5h")));
    found.map(Some).ok_or_else(|| format!("{source} is not a URL that starts with http://, https:// or socks5://"))
}

/// Go's rules for `NO_PROXY`. hyper's matcher knows names and networks, but not ports or wildcards.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("https") { 443 } else { 80 });
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        return true;
    }
    no_proxy.to_lowercase().split(',').map(str::trim).any(|entry| {
        let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry).trim_matches(['[', ']']);
        match name.strip_prefix('*').unwrap_or(name) {
            "" => entry == "*",
            subdomains if subdomains.starts_with('.') => host.ends_with(subdomains),
            name => Matcher::builder().all("http://proxy").no(name).build_lossy().intercept(server).is_none(),
        }
    })
}

/// Opens connections to the API server.
pub(super) type Connector = HttpsConnector<Dialer>;

pub(super) fn connector(cluster: &Cluster, proxy: Option<Intercept>, tls: ClientConfig) -> Result<Connector, String> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // Nagle's algorithm would cost the first request on each connection 40 ms.
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));
    let tls = Arc::new(tls);
    // As in kubectl, an HTTPS proxy is checked against the cluster's authority.
    let dialer = Dialer { first_hop: HttpsConnector::from((tcp, Arc::clone(&tls))), proxy };
    Ok(match cluster.tls_server_name.as_deref().map(str::trim) {
        None => HttpsConnector::new(dialer, tls, false, Arc::new(DefaultServerNameResolver::default())),
        Some(name) => {
            let invalid = |_| format!("`tls-server-name` {name} is not a host name or an address");
            let name = ServerName::try_from(name.to_owned()).map_err(invalid)?;
            HttpsConnector::new(dialer, tls, false, Arc::new(FixedServerNameResolver::new(name)))
        }
    })
}

/// Opens a byte stream to the server, directly or through a proxy.
#[derive(Clone)]
pub(crate) struct Dialer {
    first_hop: HttpsConnector<HttpConnector>,
    proxy: Option<Intercept>,
}

impl Service<Uri> for Dialer {
    type Response = MaybeHttpsStream<TokioIo<TcpStream>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, server: Uri) -> Self::Future {
        let (first_hop, server) = (self.first_hop.clone(), without_tls(&server));
        let Some(proxy) = &self.proxy else { return first_hop.oneshot(server).boxed() };
        if matches!(proxy.uri().scheme_str(), Some("http" | "https")) {
            let mut tunnel = Tunnel::new(proxy.uri().clone(), first_hop);
            if let Some(authorization) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(authorization.clone());
            }
            return tunnel.oneshot(server).err_into().boxed();
        }
        let mut socks = SocksV5::new(without_tls(proxy.uri()), first_hop);
        if let Some((user, password)) = proxy.raw_auth() {
            socks = socks.with_auth(user.into(), password.into());
        }
        socks.oneshot(server).err_into().boxed()
    }
}

/// The host and port of `url`, in a URL for which a connector opens a plain TCP connection.
fn without_tls(url: &Uri) -> Uri {
    let port = url.port_u16().unwrap_or(match url.scheme_str() {
        Some("https") => 443,
        Some("http") => 80,
        _ => 1080,
    });
    format!("http://{}:{port}", url.host().unwrap_or_default()).parse().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_follows_gos_rules() {
        for (server, no_proxy, exempt) in [
            ("https://api.example.com:6443", "", false),
            ("https://api.example.com:6443", "*", true),
            ("https://10.1.2.3", "*", true),
            ("https://api.example.com:6443", "other.com, Example.COM", true),
            ("https://api.example.com:6443", ".example.com", true),
            ("https://api.example.com:6443", "*.example.com", true),
            ("https://example.com", ".example.com", false),
            ("https://badexample.com", "example.com,,", false),
            ("https://api.example.com:6443", "example.com:6443", true),
            ("https://api.example.com:6443", "example.com:443", false),
            ("https://api.example.com", "example.com:443", true),
            ("https://10.1.2.3:6443", "10.0.0.0/8", true),
            ("https://11.1.2.3:6443", "10.0.0.0/8", false),
            ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://[fd00::1]:6443", "fd00::/8", true),
            ("https://127.0.0.2:6443", "", true),
            ("https://[::1]:6443", "", true),
            ("https://LOCALHOST:6443", "", true),
            ("https://0.0.0.0:6443", "", false),
        ] {
            assert_eq!(is_exempt(&server.parse().unwrap(), no_proxy), exempt, "{server} with NO_PROXY={no_proxy}");
        }
    }
}
