//! How each end of a connection checks the other's certificate.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, SignatureScheme};

use super::{Fingerprint, SERVER_NAME, roots};

fn no_later_than_the_end_of(certificate: &CertificateDer<'_>, now: UnixTime) -> UnixTime {
    let end = x509_parser::parse_x509_certificate(certificate)
        .map(|(_, parsed)| parsed.validity().not_after.timestamp());
    let end = end.ok().and_then(|end| u64::try_from(end).ok()).unwrap_or(u64::MAX);
    UnixTime::since_unix_epoch(Duration::from_secs(now.as_secs().min(end)))
}

/// Finds the pinned authority in the server's chain, then verifies the chain against it.
///
/// It does so as of the certificate's last second if that has passed, so that no wrong clock parts a host from its
/// scheduler. The key of such a certificate is never stored, and lives only in the scheduler that made it.
#[derive(Debug)]
pub(super) struct PinnedAuthority {
    pub ca: Fingerprint,
    pub provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for PinnedAuthority {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let ca = chain
            .iter()
            .find(|sent| Fingerprint::of(sent) == self.ca)
            .ok_or(CertificateError::UnknownIssuer)?;
        let general = |error: &dyn fmt::Display| rustls::Error::General(error.to_string());
        let name = ServerName::try_from(SERVER_NAME).map_err(|error| general(&error))?;
        WebPkiServerVerifier::builder_with_provider(roots(ca.clone())?, self.provider.clone())
            .build()
            .map_err(|error| general(&error))?
            .verify_server_cert(end_entity, &[], &name, ocsp, no_later_than_the_end_of(end_entity, now))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}

/// Verifies a client as of its certificate's last second, if that has passed. A node that was off for a long
/// time can then prove who it is, and renew.
#[derive(Debug)]
pub(super) struct AnyAge(pub Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for AnyAge {
    fn verify_client_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.0.verify_client_cert(end_entity, chain, no_later_than_the_end_of(end_entity, now))
    }

    fn client_auth_mandatory(&self) -> bool {
        self.0.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}
