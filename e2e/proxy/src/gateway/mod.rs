//! The gateway proxy. A command's calls go through it, so that what they create is known, whatever their language.
//!
//! It reads the few gRPC methods that create or delete something, and changes nothing. A [`Witness`] does the rest.

mod body;
mod connection;
mod methods;
mod relay;
#[cfg(test)]
mod tests;
mod tls;
mod wire;

use std::sync::Arc;

use anyhow::{Context, Result};
use http::Uri;
use http::uri::Authority;

use crate::port::Port;

pub use sandbox_e2e_peer::Peer;

pub use self::body::Report;
pub use self::methods::Effect;
pub use self::relay::{Caller, HeldCall, Witness};
pub use self::tls::Tls;

/// The gateway that the proxy stands in front of.
pub struct Upstream {
    authority: Authority,
    port: u16,
    /// `None` for a plaintext one.
    tls: Option<Tls>,
}

impl Upstream {
    pub fn new(endpoint: &str, tls: Option<Tls>) -> Result<Self> {
        let uri = endpoint.parse::<Uri>().ok();
        let authority = uri.and_then(|uri| uri.authority().cloned()).context("its endpoint is not a URL")?;
        Ok(Self { port: authority.port_u16().unwrap_or(if tls.is_some() { 443 } else { 80 }), authority, tls })
    }

    fn host(&self) -> &str {
        self.authority.host().trim_matches(['[', ']'])
    }
}

/// Opens the proxy's port. Dropping that ends every call, except a create that has gone on to the gateway.
pub fn open(upstream: Upstream, witness: Arc<dyn Witness>) -> Result<Port> {
    let upstream = Arc::new(upstream);
    Ok(Port::open(0, move |client, peer| {
        let served = connection::serve(client, peer, Arc::clone(&upstream), Arc::clone(&witness));
        // The caller sees the connection close, as it would have without the proxy.
        async move { drop(served.await) }
    })?)
}
