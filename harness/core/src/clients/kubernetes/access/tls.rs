//! The TLS configuration for an API server, which accepts the certificates that kubectl accepts.
//!
//! kube's installs a default provider for the whole process, or panics if the user's build has two. It
//! also refuses an X.509 v1 client certificate, and a server whose own certificate is the trusted one.

use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::kubeconfig::Pem;

/// Named explicitly and never installed, because the process's default provider is the user's choice.
#[expect(deprecated, reason = "ring lacks post-quantum ciphers, but it builds without CMake")]
static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

const SUPPORTED_KEYS: &str = "RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519";

/// `authority` replaces the system's authorities. `identity` is a client certificate and its key.
pub(super) fn config(
    authority: Option<&Pem>,
    skip_verification: bool,
    identity: Option<&(Pem, Pem)>,
) -> Result<ClientConfig, String> {
    let verifier = if skip_verification { Verifier::Insecure } else { Verifier::trusting(authority)? };
    let builder = ClientConfig::builder_with_provider(Arc::clone(&PROVIDER))
        .with_safe_default_protocol_versions()
        .map_err(|cause| cause.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some((certificate, key)) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(certified_key(certificate, key)?)))
        }
        None => builder.with_no_client_auth(),
    })
}

fn certificates(pem: &Pem) -> Result<Vec<CertificateDer<'static>>, String> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&pem.text).flatten().collect();
    if found.is_empty() {
        return Err(format!("`{}` holds no PEM certificate", pem.field));
    }
    Ok(found)
}

/// rustls's usual constructor parses the certificate, and refuses X.509 v1. Only the server has to
/// understand it.
fn certified_key(certificate: &Pem, key: &Pem) -> Result<CertifiedKey, String> {
    let (field, text) = (&key.field, String::from_utf8_lossy(&key.text));
    if text.contains("ENCRYPTED") {
        return Err(format!("`{field}` is encrypted; decrypt it with `openssl pkey`"));
    }
    let labelled =
        PrivateKeyDer::from_pem_slice(&key.text).map_err(|_| format!("`{field}` holds no PEM private key"))?;
    // Like Go, go by what the key is, whatever its PEM label says.
    let der = PrivateKeyDer::try_from(labelled.secret_der().to_vec()).unwrap_or(labelled);
    let signer = PROVIDER.key_provider.load_private_key(der).map_err(|_| {
        format!("`{field}` is a key that rustls cannot sign with; use a token, or a key that is {SUPPORTED_KEYS}")
    })?;
    let certified = CertifiedKey::new(certificates(certificate)?, signer);
    match certified.keys_match() {
        Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
            Err(format!("`{field}` is not the key of `{}`", certificate.field))
        }
        _ => Ok(certified),
    }
}

#[derive(Debug)]
enum Verifier {
    /// `insecure-skip-tls-verify`.
    Insecure,
    Checking {
        standard: Arc<WebPkiServerVerifier>,
        trusted: Vec<CertificateDer<'static>>,
    },
}

impl Verifier {
    fn trusting(authority: Option<&Pem>) -> Result<Self, String> {
        let trusted = match authority {
            Some(pem) => certificates(pem)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let standard = WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&PROVIDER)).build();
        let standard = standard.map_err(|_| match authority {
            Some(pem) => format!("`{}` holds no certificate that can be parsed", pem.field),
            None => "the cluster has no `certificate-authority`, and this machine trusts no authority; set one".into(),
        })?;
        Ok(Self::Checking { standard, trusted })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Self::Checking { standard, trusted } = self else { return Ok(ServerCertVerified::assertion()) };
        match standard.verify_server_cert(leaf, intermediates, name, ocsp, now) {
            // Go accepts a certificate that is itself listed as trusted, whoever signed it and even
            // if it is marked as an authority. Its dates are checked before either error can arise.
            Err(rustls::Error::InvalidCertificate(problem))
                if (problem == CertificateError::UnknownIssuer || is_authority_as_leaf(&problem))
                    && trusted.iter().any(|known| known == leaf) =>
            {
                verify_server_name(&ParsedCertificate::try_from(leaf)?, name).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self {
            Self::Insecure => Ok(HandshakeSignatureValid::assertion()),
            Self::Checking { standard, .. } => standard.verify_tls12_signature(message, leaf, signature),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self {
            Self::Insecure => Ok(HandshakeSignatureValid::assertion()),
            Self::Checking { standard, .. } => standard.verify_tls13_signature(message, leaf, signature),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        let mut schemes = PROVIDER.signature_verification_algorithms.supported_schemes();
        if matches!(self, Self::Insecure) {
            schemes.push(SignatureScheme::ECDSA_NISTP521_SHA512);
        }
        schemes
    }
}

/// rustls passes this error of its certificate library on without a variant of its own.
fn is_authority_as_leaf(problem: &CertificateError) -> bool {
    let CertificateError::Other(other) = problem else { return false };
    other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
}

/// Which field of the kubeconfig is behind a TLS error, and what to do. `None` for an error that
/// says nothing about the configuration, such as a connection cut during the handshake.
pub(crate) fn advice(error: &rustls::Error) -> Option<String> {
    use AlertDescription::*;
    use CertificateError::*;
    Some(match error {
        rustls::Error::InvalidCertificate(problem) => {
            let advice = match problem {
                UnknownIssuer | BadSignature => {
                    "it was not signed by the cluster's `certificate-authority`; fetch the kubeconfig again, or add the \
                     authority there"
                }
                NotValidForName | NotValidForNameContext { .. } => "set `tls-server-name` to a name that it has",
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
                    "check this machine's clock, or renew the certificate"
                }
                _ if is_authority_as_leaf(problem) => {
                    "it is marked as an authority, which rustls accepts only if `certificate-authority` holds that \
                     very certificate; add it there"
                }
                _ => {
                    "rustls needs X.509 v3 and RSA of 2048 bits or more, ECDSA P-256 or P-384, or Ed25519; reissue it, \
                     point `server` at `kubectl proxy`, or set `insecure-skip-tls-verify`"
                }
            };
            format!("the server's certificate is refused ({problem}): {advice}")
        }
        rustls::Error::AlertReceived(
            alert @ (BadCertificate
            | CertificateRequired
            | CertificateExpired
            | CertificateRevoked
            | CertificateUnknown
            | UnknownCA
            | UnsupportedCertificate
            | AccessDenied
            | DecryptError),
        ) => format!("the server refused the user's `client-certificate`, or needs one ({alert:?}); log in again"),
        rustls::Error::AlertReceived(HandshakeFailure | ProtocolVersion | InsufficientSecurity)
        | rustls::Error::PeerIncompatible(_) => format!(
            "TLS with `server` failed ({error}): it needs a `client-certificate`, or has a key or ciphers that rustls \
             lacks, such as ECDSA P-521; in that case point `server` at `kubectl proxy`"
        ),
        rustls::Error::InvalidMessage(_) => "`server` does not speak TLS; check its scheme and port".into(),
        _ => return None,
    })
}
