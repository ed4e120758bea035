//! The cluster's certificate authority.

use hostler_api::Address;
use hostler_api::tls::{self, Fingerprint, Subject, TlsError};
use hostler_model::value::{Id, Secret};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SerialNumber,
};
use time::{Duration, OffsetDateTime};

const CA_LIFETIME: Duration = Duration::days(100 * 365);
const LIFETIME: Duration = Duration::days(10 * 365);

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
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
        let key = KeyPair::generate().map_err(TlsError::new)?;
        let mut params = params("hostler-ca", &cluster.to_string(), CA_LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Ok((params.self_signed(&key).map_err(TlsError::new)?.pem(), Secret::new(key.serialize_pem())))
    }

    pub fn open(certificate: &str, key: &Secret) -> Result<Self, TlsError> {
        let key = KeyPair::from_pem(key.expose()).map_err(TlsError::new)?;
        Ok(Self {
            issuer: Issuer::from_ca_cert_pem(certificate, key).map_err(TlsError::new)?,
            certificate: certificate.to_owned(),
            fingerprint: Fingerprint::of_certificate(certificate)?,
        })
    }

    /// A certificate that is good for a client only, so that no node can pose as the scheduler.
    pub fn issue_client(&self, subject: &Subject, key: &ClientKey) -> Result<String, TlsError> {
        let (unit, name) = subject.unit_and_name();
        self.sign(params(unit, &name, LIFETIME), ExtendedKeyUsagePurpose::ClientAuth, &key.0)
    }

    /// The TLS settings of this run of the scheduler, with a key that is never stored.
    pub fn server_config(&self, addresses: &[Address]) -> Result<rustls::ServerConfig, TlsError> {
        let hosts = addresses.iter().filter_map(|address| match address {
            Address::Tcp { host, .. } => Some(host.as_str()),
            Address::Unix(_) => None,
        });
        // Hostler's clients check the first name only. The others are for tools such as curl.
        let names: Vec<_> =
            [tls::SERVER_NAME, "localhost", "127.0.0.1"].into_iter().chain(hosts).map(String::from).collect();
        let mut params = params("scheduler", tls::SERVER_NAME, LIFETIME);
        params.subject_alt_names = CertificateParams::new(names).map_err(TlsError::new)?.subject_alt_names;
        let key = KeyPair::generate().map_err(TlsError::new)?;
        let certificate = self.sign(params, ExtendedKeyUsagePurpose::ServerAuth, &key)?;
        tls::server_config(&self.certificate, &certificate, &Secret::new(key.serialize_pem()))
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        key: &impl PublicKeyData,
    ) -> Result<String, TlsError> {
        params.is_ca = IsCa::ExplicitNoCa;
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer).map_err(TlsError::new)?.pem())
    }
}

#[cfg(test)]
mod tests {
    use hostler_api::tls::Identity;

    use super::*;

    #[test]
    fn a_signing_request_gives_its_key_and_nothing_else() {
        let (certificate, key) = Authority::create(Id::from_random(1)).unwrap();
        let authority = Authority::open(&certificate, &key).unwrap();
        let mut greedy = params("admin", "root", LIFETIME);
        greedy.serial_number = None;
        greedy.key_usages.clear();
        let request = greedy.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();

        let key = ClientKey::from_request(&request).unwrap();
        let subject = Subject::Node(Id::from_random(2));
        let issued = authority.issue_client(&subject, &key).unwrap();
        assert_eq!(Identity::from_pem(&issued), Some(Identity { subject, key: key.fingerprint() }));
    }
}
