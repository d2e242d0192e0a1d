//! The proxy's two ends of a TLS connection. It meets the gateway as its caller has met it: with the client certificate,
//! with none, or with a foreign one. So the gateway alone decides who gets in.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore, ServerConfig, ServerConnection,
    SignatureScheme,
};

/// The names by which callers know the proxy.
pub const OWN_NAMES: [&str; 2] = ["localhost", "127.0.0.1"];

pub struct Tls {
    /// What a caller must trust, as PEM: the gateway's authority and the proxy's.
    pub authorities: String,
    pub(super) server: Arc<ServerConfig>,
    /// The user's certificate, and the way to meet the gateway with it.
    known: Option<(CertificateDer<'static>, ClientConfig)>,
    anonymous: ClientConfig,
    foreign: ClientConfig,
}

impl Tls {
    /// `folder` may have the CLI's `ca.crt`, `tls.crt` and `tls.key`. The proxy's own keys never leave memory.
    pub fn new(folder: &Path) -> Result<Self> {
        #[expect(deprecated, reason = "ring lacks post-quantum ciphers, but it is what kube already brings")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let gateways = fs::read_to_string(folder.join("ca.crt")).ok();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &gateways {
            Some(pem) => CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect(),
            None => rustls_native_certs::load_native_certs().certs,
        });
        let client = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let known = || -> Result<_> {
            let chain = CertificateDer::pem_file_iter(folder.join("tls.crt"))?.collect::<Result<Vec<_>, _>>()?;
            let own = chain.first().context("it has no certificate")?.clone();
            Ok((
                own,
                client.clone().with_client_auth_cert(chain, PrivateKeyDer::from_pem_file(folder.join("tls.key"))?)?,
            ))
        };
        let known = folder.join("tls.crt").exists().then(known).transpose();

        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.distinguished_name.push(DnType::CommonName, "sandbox-e2e gateway proxy");
        let (authority, key) = (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
        let chain =
            vec![CertificateParams::new(OWN_NAMES.map(String::from))?.signed_by(&key, &authority)?.der().clone()];
        let key = PrivateKeyDer::from(key);
        let mut server = ServerConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(Arc::new(AnyCertificate(provider)))
            .with_single_cert(chain.clone(), key.clone_key())?;
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self {
            authorities: format!("{}\n{}", gateways.unwrap_or_default().trim_end(), authority.pem()),
            server: Arc::new(server),
            known: known.with_context(|| format!("could not use the client certificate in {}", folder.display()))?,
            foreign: client.clone().with_client_auth_cert(chain, key)?,
            anonymous: client.with_no_client_auth(),
        })
    }

    /// The way to meet the gateway for this `caller`.
    pub(super) fn like(&self, caller: &ServerConnection) -> Arc<ClientConfig> {
        let config = match (caller.peer_certificates().and_then(<[_]>::first), &self.known) {
            (None, _) => &self.anonymous,
            (Some(shown), Some((own, config))) if shown == own => config,
            (Some(_), _) => &self.foreign,
        };
        let mut config = config.clone();
        config.alpn_protocols = caller.alpn_protocol().map(Vec::from).into_iter().collect();
        Arc::new(config)
    }
}

/// Lets every caller through. One that shows a certificate must still prove that it has the key.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ClientCertVerifier for AnyCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signed, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
