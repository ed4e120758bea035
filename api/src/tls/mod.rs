//! TLS identities.
//!
//! A cluster has one certificate authority, and nothing else is trusted. A scheduler proves itself by a
//! certificate for [`SERVER_NAME`], at whatever address it is reached. A client is who its certificate says.

pub mod peer;
mod verifier;

use std::{fmt, str::FromStr, sync::Arc};

use hostler_model::value::{Id, Secret};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use serde::{Deserialize, Serialize};

use verifier::{AnyAge, PinnedAuthority};

pub const SERVER_NAME: &str = "scheduler.hostler.internal";

/// A certificate or key that cannot be made or used.
#[derive(Debug, thiserror::Error)]
#[error("unusable certificate or key: {0}")]
pub struct TlsError(String);

impl TlsError {
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

/// A SHA-256 digest: of a certificate, a public key or a token's secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        let mut digest = [0; 32];
        digest.copy_from_slice(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref());
        Self(digest)
    }

    pub fn bytes(self) -> [u8; 32] {
        self.0
    }

    pub fn of_certificate(pem: &str) -> Result<Self, TlsError> {
        Ok(Self::of(&certificate(pem)?))
    }
}

impl FromStr for Fingerprint {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

/// Whom a client certificate was issued to: its organizational unit and its common name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The scheduler's own `admin.toml`.
    Admin(String),
    /// A user's certificate counts only while the store holds a user of that name, with its key.
    User(String),
    Node(Id),
}

impl Subject {
    pub fn unit_and_name(&self) -> (&'static str, String) {
        match self {
            Self::Admin(name) => ("admin", name.clone()),
            Self::User(name) => ("user", name.clone()),
            Self::Node(id) => ("node", id.to_string()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub subject: Subject,
    pub key: Fingerprint,
    /// Seconds since 1970.
    pub expires_at: u64,
}

impl Identity {
    /// Reads a certificate that has already been verified.
    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
        let subject = match certificate.subject().iter_organizational_unit().next()?.as_str().ok()? {
            "admin" => Subject::Admin(name.to_owned()),
            "user" => Subject::User(name.to_owned()),
            "node" => Subject::Node(name.parse().ok()?),
            _ => return None,
        };
        let key = Fingerprint::of(&certificate.public_key().subject_public_key.data);
        Some(Self { subject, key, expires_at: certificate.validity().not_after.timestamp().try_into().ok()? })
    }

    pub fn from_pem(pem: &str) -> Option<Self> {
        Self::from_der(&certificate(pem).ok()?)
    }
}

/// When a certificate ends, in seconds since 1970.
pub fn expiry(pem: &str) -> Result<u64, TlsError> {
    let der = certificate(pem)?;
    x509_parser::parse_x509_certificate(&der)
        .map_err(TlsError::new)?
        .1
        .validity()
        .not_after
        .timestamp()
        .try_into()
        .map_err(TlsError::new)
}

pub fn generate_key() -> Result<Secret, TlsError> {
    Ok(Secret::new(key_pair()?.serialize_pem()))
}

/// P-256, since a whole fleet shakes hands at once after a restart, and P-384 costs many times as much.
pub fn key_pair() -> Result<rcgen::KeyPair, TlsError> {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(TlsError::new)
}

/// A certificate signing request, which carries the public key and proves that the sender holds the private one.
pub fn signing_request(key: &Secret) -> Result<String, TlsError> {
    let key = rcgen::KeyPair::from_pem(key.expose()).map_err(TlsError::new)?;
    rcgen::CertificateParams::default()
        .serialize_request(&key)
        .and_then(|request| request.pem())
        .map_err(TlsError::new)
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but needs no C toolchain beyond cc")]
fn all_algorithms() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// A server picks P-384 whenever both ends have it, and that costs milliseconds in each handshake.
fn provider() -> Arc<CryptoProvider> {
    let mut provider = all_algorithms();
    provider.kx_groups.retain(|group| group.name() != rustls::NamedGroup::secp384r1);
    Arc::new(provider)
}

/// For a client that trusts the host's own authorities, and so builds its TLS settings itself.
pub fn install_default_provider() {
    // It fails only if a provider is installed already.
    drop(all_algorithms().install_default());
}

fn certificate(pem: &str) -> Result<CertificateDer<'static>, TlsError> {
    CertificateDer::from_pem_slice(pem.as_bytes()).map_err(TlsError::new)
}

fn private_key(key: &Secret) -> Result<PrivateKeyDer<'static>, TlsError> {
    // The parser's own error could quote the key.
    PrivateKeyDer::from_pem_slice(key.expose().as_bytes()).map_err(|_| TlsError::new("the key is not in PEM"))
}

fn roots(ca: CertificateDer<'_>) -> Result<Arc<RootCertStore>, rustls::Error> {
    let mut roots = RootCertStore::empty();
    roots.add(ca)?;
    Ok(Arc::new(roots))
}

/// Trusts the one authority with this fingerprint, and presents the certificate and key if there are any.
pub fn client_config(
    ca: Fingerprint,
    own: Option<(&str, &Secret)>,
) -> Result<rustls::ClientConfig, TlsError> {
    let builder = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(TlsError::new)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(PinnedAuthority { ca, provider: provider() }));
    match own {
        Some((pem, key)) => {
            builder.with_client_auth_cert(vec![certificate(pem)?], private_key(key)?).map_err(TlsError::new)
        }
        None => Ok(builder.with_no_client_auth()),
    }
}

/// Sends the authority's certificate along, for a joining node that knows only its fingerprint. A client may
/// come without a certificate, and then has only its token to show. The handshake lets an expired
/// certificate through, so **each request must check [`Identity::expires_at`]**.
pub fn server_config(ca: &str, own: &str, key: &Secret) -> Result<rustls::ServerConfig, TlsError> {
    let ca = certificate(ca)?;
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots(ca.clone()).map_err(TlsError::new)?, provider())
            .allow_unauthenticated()
            .build()
            .map_err(TlsError::new)?;
    rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(TlsError::new)?
        .with_client_cert_verifier(Arc::new(AnyAge(clients)))
        .with_single_cert(vec![certificate(own)?, ca], private_key(key)?)
        .map_err(TlsError::new)
}

/// For browsers, which show no certificate of their own. `chain` begins with the server's certificate.
pub fn browser_server_config(chain: &str, key: &Secret) -> Result<rustls::ServerConfig, TlsError> {
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>();
    rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(TlsError::new)?
        .with_no_client_auth()
        .with_single_cert(chain.map_err(TlsError::new)?, private_key(key)?)
        .map_err(TlsError::new)
}
