//! The interposer as a gateway's HTTP client sees it. It needs a lane with the interposer, and passes on it.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use sandbox_harness_core::clients::control::Control;
use sandbox_harness_core::clients::environment::Environment;
use sandbox_harness_core::model::faults::protocol::{CONTROL_VARIABLE, Order};
use serde_json::Value;

#[test]
fn an_idle_connection_is_closed_on_order() -> Result<()> {
    let folder = Environment::default().path(CONTROL_VARIABLE).context("no lane")?;
    let kubeconfig: Value = serde_json::from_slice(&std::fs::read(folder.join("kubeconfig"))?)?;
    let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str().context("no interposer")?;
    let (address, mut roots) = (server.trim_start_matches("https://").parse::<SocketAddr>()?, RootCertStore::empty());
    roots.add(CertificateDer::from_pem_file(folder.join("interposer.crt"))?)?;
    #[expect(deprecated, reason = "ring is the provider that the interposer has")]
    let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let client = ClientConnection::new(Arc::new(config), address.ip().into())?;
    let mut connection = StreamOwned::new(client, TcpStream::connect(address)?);
    connection.sock.set_read_timeout(Some(Duration::from_secs(30)))?;

    connection.write_all(b"GET /version HTTP/1.1\r\nHost: interposer\r\n\r\n")?;
    let mut reply = [0; 8];
    connection.read_exact(&mut reply)?;
    assert_eq!(&reply, b"HTTP/1.1");

    Control::connect(&folder)?.ask::<()>(&Order::CloseIdleConnections)?;
    connection.read_to_end(&mut Vec::new()).context("the connection is still open").map(drop)
}
