//! A real etcd of a test's own, on loopback, that demands a client certificate.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hostler_scheduler::EtcdConfig;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

pub struct Etcd {
    pub process: Child,
    pub config: EtcdConfig,
    _folder: tempfile::TempDir,
}

/// An address that nothing else uses, so that its ports are free.
pub fn own_loopback() -> Ipv4Addr {
    Ipv4Addr::new(127, rand::random_range(1..255), rand::random(), rand::random_range(1..255))
}

impl Etcd {
    /// With its default limits, but for `flags`.
    pub fn start(flags: &[&str]) -> Result<Self> {
        let (folder, address) = (tempfile::tempdir()?, own_loopback());
        let path = |name: &str| folder.path().join(name);
        let (mut ca, ca_key) = (CertificateParams::default(), KeyPair::generate()?);
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        ca.distinguished_name.push(DnType::CommonName, "authority");
        fs::write(path("ca.crt"), ca.self_signed(&ca_key)?.pem())?;
        let issuer = Issuer::new(ca, ca_key);
        for name in ["server", "client"] {
            let key = KeyPair::generate()?;
            fs::write(
                path(&format!("{name}.crt")),
                CertificateParams::new([address.to_string()])?.signed_by(&key, &issuer)?.pem(),
            )?;
            fs::write(path(&format!("{name}.key")), key.serialize_pem())?;
        }
        let (clients, peers) = (format!("https://{address}:2379"), format!("http://{address}:2380"));
        let mut command = Command::new("etcd");
        command
            .current_dir(folder.path())
            .args([
                "--listen-client-urls",
                &clients,
                "--advertise-client-urls",
                &clients,
                "--listen-peer-urls",
                &peers,
            ])
            .args(["--initial-advertise-peer-urls", &peers, "--initial-cluster", &format!("default={peers}")])
            .args([
                "--cert-file=server.crt",
                "--key-file=server.key",
                "--trusted-ca-file=ca.crt",
                "--client-cert-auth",
            ])
            .args(flags)
            .stderr(File::create(path("log"))?);
        let config = EtcdConfig {
            endpoints: vec![clients],
            ca: Some(path("ca.crt")),
            certificate: Some(path("client.crt")),
            key: Some(path("client.key")),
            ..EtcdConfig::default()
        };
        let (process, log) = (command.spawn().context("cannot run etcd; install etcd-server")?, path("log"));
        let mut etcd = Self { process, config, _folder: folder };
        for _ in 0..6000 {
            if fs::read_to_string(&log)?.contains("ready to serve client requests")
                && TcpStream::connect((address, 2379)).is_ok()
            {
                return Ok(etcd);
            }
            if etcd.process.try_wait()?.is_some() {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("etcd did not start: {}", fs::read_to_string(log)?)
    }

    /// As `scheduler.toml` has it.
    pub fn settings(&self) -> Result<String> {
        Ok(format!("[etcd]\n{}", toml::to_string(&self.config)?))
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}
