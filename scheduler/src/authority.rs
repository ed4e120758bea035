//! The cluster's certificate authority.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hostler_api::Address;
use hostler_api::tls::{self, Fingerprint, Identity, Subject, TlsError};
use hostler_model::value::{Id, Secret};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use time::OffsetDateTime;

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);
const CA_LIFETIME: Duration = YEAR.saturating_mul(100);
/// Long, since nothing can renew the copy on a workstation.
pub const ADMIN_LIFETIME: Duration = YEAR.saturating_mul(10);

/// Only a certificate for this name is let into the members' etcd. Those of nodes and users have no name at all.
pub const ETCD_NAME: &str = "etcd.hostler.internal";

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    lifetime: Duration,
    expires_at: u64,
    server_expires_at: AtomicU64,
    pub certificate: String,
    pub fingerprint: Fingerprint,
}

/// The public key of a signing request whose signature is good. Nothing else of the request is believed.
pub struct ClientKey(rcgen::PublicKey);

impl ClientKey {
    pub fn from_request(pem: &str) -> Result<Self, TlsError> {
        Ok(Self(CertificateSigningRequestParams::from_pem(pem).map_err(TlsError::new)?.public_key))
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(self.0.der_bytes())
    }
}

fn params(unit: &str, name: &str, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationalUnitName, unit);
    params.distinguished_name.push(DnType::CommonName, name);
    // Valid from long ago, so that a host whose clock is behind accepts it.
    params.not_before = OffsetDateTime::UNIX_EPOCH;
    params.not_after = OffsetDateTime::now_utc() + lifetime;
    params.serial_number = Some(SerialNumber::from_slice(&rand::random::<[u8; 16]>()));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params
}

impl Authority {
    /// Returns a new authority's certificate and key.
    pub fn create(cluster: Id) -> Result<(String, Secret), TlsError> {
        let key = hostler_api::tls::key_pair()?;
        let mut params = params("hostler-ca", &cluster.to_string(), CA_LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Ok((params.self_signed(&key).map_err(TlsError::new)?.pem(), Secret::new(key.serialize_pem())))
    }

    pub fn open(certificate: &str, key: &Secret, lifetime: Duration) -> Result<Self, TlsError> {
        let key = KeyPair::from_pem(key.expose()).map_err(TlsError::new)?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_pem(certificate, key).map_err(TlsError::new)?,
            lifetime,
            expires_at: tls::expiry(certificate)?,
            server_expires_at: AtomicU64::default(),
            certificate: certificate.to_owned(),
            fingerprint: Fingerprint::of_certificate(certificate)?,
        })
    }

    fn lifetime_of(&self, subject: &Subject) -> Duration {
        match subject {
            Subject::Admin(_) | Subject::User(_) => ADMIN_LIFETIME,
            Subject::Node(_) => self.lifetime,
        }
    }

    /// Whether half of a certificate's life is over, or it outlasts what the settings now allow.
    pub fn is_due(&self, identity: &Identity, now: u64) -> bool {
        let lifetime = self.lifetime_of(&identity.subject).as_secs();
        !(lifetime / 2..=lifetime).contains(&identity.expires_at.saturating_sub(now))
    }

    /// A certificate that is good for a client only, so that no node can pose as the scheduler.
    pub fn issue_client(&self, subject: &Subject, key: &ClientKey) -> Result<String, TlsError> {
        self.issue_for(self.lifetime_of(subject), subject, key)
    }

    pub fn issue_for(
        &self,
        lifetime: Duration,
        subject: &Subject,
        key: &ClientKey,
    ) -> Result<String, TlsError> {
        let (unit, name) = subject.unit_and_name();
        self.sign(params(unit, &name, lifetime), &[ExtendedKeyUsagePurpose::ClientAuth], &key.0)
    }

    /// When the authority's own certificate ends, and the one that the scheduler shows.
    pub fn expiries(&self) -> [(&'static str, u64); 2] {
        [("authority", self.expires_at), ("scheduler", self.server_expires_at.load(Ordering::Relaxed))]
    }

    /// New TLS settings for the scheduler, with a key that is never stored.
    pub fn server_config(&self, addresses: &[Address]) -> Result<rustls::ServerConfig, TlsError> {
        let hosts = addresses.iter().filter_map(|address| match address {
            Address::Tcp { host, .. } => Some(host.as_str()),
            Address::Unix(_) => None,
        });
        // Hostler's clients check the first name only. The others are for tools such as curl.
        let names: Vec<_> =
            [tls::SERVER_NAME, "localhost", "127.0.0.1"].into_iter().chain(hosts).map(String::from).collect();
        let mut params = params("scheduler", tls::SERVER_NAME, self.lifetime);
        params.subject_alt_names = CertificateParams::new(names).map_err(TlsError::new)?.subject_alt_names;
        let key = hostler_api::tls::key_pair()?;
        let certificate = self.sign(params, &[ExtendedKeyUsagePurpose::ServerAuth], &key)?;
        self.server_expires_at.store(tls::expiry(&certificate)?, Ordering::Relaxed);
        tls::server_config(&self.certificate, &certificate, &Secret::new(key.serialize_pem()))
    }

    /// A certificate for the web console's service, and its key. It lasts long, since people tell their browsers to trust it.
    pub fn issue_console(&self, names: &[String]) -> Result<(String, Secret), TlsError> {
        let mut params = params("web", "Hostler's web console", ADMIN_LIFETIME);
        params.subject_alt_names = CertificateParams::new(names).map_err(TlsError::new)?.subject_alt_names;
        let key = hostler_api::tls::key_pair()?;
        Ok((
            self.sign(params, &[ExtendedKeyUsagePurpose::ServerAuth], &key)?,
            Secret::new(key.serialize_pem()),
        ))
    }

    /// A certificate for a member of etcd at these addresses or, without any, for a scheduler that calls one.
    pub fn issue_etcd(&self, addresses: &[std::net::IpAddr], key: &KeyPair) -> Result<String, TlsError> {
        let names: Vec<_> =
            std::iter::once(ETCD_NAME.to_owned()).chain(addresses.iter().map(ToString::to_string)).collect();
        let mut params = params("etcd", ETCD_NAME, self.lifetime);
        params.subject_alt_names = CertificateParams::new(names).map_err(TlsError::new)?.subject_alt_names;
        self.sign(params, &[ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth], key)
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        purposes: &[ExtendedKeyUsagePurpose],
        key: &impl PublicKeyData,
    ) -> Result<String, TlsError> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages = purposes.to_vec();
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer).map_err(TlsError::new)?.pem())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signing_request_gives_its_key_and_nothing_else() {
        let (certificate, key) = Authority::create(Id::from_random(1)).unwrap();
        let authority = Authority::open(&certificate, &key, YEAR).unwrap();
        let mut greedy = params("admin", "root", YEAR);
        greedy.serial_number = None;
        greedy.key_usages.clear();
        let request = greedy.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();

        let key = ClientKey::from_request(&request).unwrap();
        let subject = Subject::Node(Id::from_random(2));
        let issued = authority.issue_client(&subject, &key).unwrap();
        let identity = Identity::from_pem(&issued).unwrap();
        assert_eq!((&identity.subject, identity.key), (&subject, key.fingerprint()));
        let is_due_with =
            |days_left: u64| authority.is_due(&identity, identity.expires_at - days_left * 86_400);
        assert_eq!([400, 365, 183, 182, 0].map(is_due_with), [true, false, false, true, true]);
    }
}
