//! Runs the distribution's etcd as a member, with a certificate that is kept from running out.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use hostler_api::durable::{self, FileError};
use hostler_api::membership::{ControlPlaneFiles, ETCD_CLIENT_PORT, ETCD_PEER_PORT, Membership, etcd_url};
use hostler_api::{local, tls};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::signal::unix::{SignalKind, signal};

use super::SchedulerError;
use crate::authority::{Authority, ETCD_NAME};
use crate::config::Config;

const PROGRAM: &str = "etcd";
/// The first release that has learners.
const OLDEST: (u32, u32) = (3, 4);
const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);

/// Why this host cannot run a member.
pub fn check_etcd_program() -> Result<(), String> {
    if !cfg!(feature = "etcd") {
        return Err("its build of Hostler has no etcd store; install the .deb".to_owned());
    }
    let missing = |_| "etcd is not installed; run `apt install etcd-server` there".to_owned();
    let said = Command::new(PROGRAM).arg("--version").output().map_err(missing)?.stdout;
    let said = String::from_utf8_lossy(&said);
    let version =
        said.lines().find_map(|line| line.strip_prefix("etcd Version: ")).unwrap_or("of an unknown version");
    let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
    match (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= OLDEST {
        true => Ok(()),
        false => Err(format!("its etcd is {version}, and a member needs {}.{} or later", OLDEST.0, OLDEST.1)),
    }
}

/// One member's files and addresses.
pub(super) struct EtcdProcess<'a> {
    pub membership: &'a Membership,
    pub folder: PathBuf,
    pub address: IpAddr,
    pub client_port: u16,
    pub peer_port: u16,
}

impl EtcdProcess<'_> {
    /// etcd reads the file for each connection, and the key stays, so it never meets a pair that does not match.
    pub fn sign(&self, key: &rcgen::KeyPair, lifetime: Duration) -> Result<(), SchedulerError> {
        let authority = Authority::open(&self.membership.ca_certificate, &self.membership.ca_key, lifetime)?;
        // A peer's connection has to come from an address that its certificate names.
        let addresses: Vec<_> = std::iter::once(self.address).chain(local::addresses()).collect();
        let pair = authority.issue_etcd(&addresses, key)? + &key.serialize_pem();
        durable::write_private(&self.folder.join("ca.pem"), self.membership.ca_certificate.as_bytes())?;
        Ok(durable::write_private(&self.folder.join("member.pem"), pair.as_bytes())?)
    }

    pub fn command(&self) -> Command {
        let Self { membership, folder, address, client_port, peer_port } = self;
        let (clients, peers) = (etcd_url(*address, *client_port), etcd_url(*address, *peer_port));
        let members = membership
            .members
            .iter()
            .map(|(node, address)| format!("{node}={}", etcd_url(*address, ETCD_PEER_PORT)));
        let mut command = Command::new(PROGRAM);
        // etcd also takes its settings from the environment.
        command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir(folder);
        command.args([
            format!("--name={}", membership.node),
            format!("--listen-client-urls={clients}"),
            format!("--advertise-client-urls={clients}"),
            format!("--listen-peer-urls={peers}"),
            format!("--initial-advertise-peer-urls={peers}"),
            format!("--initial-cluster={}", Vec::from_iter(members).join(",")),
            format!("--initial-cluster-token={}", membership.tenure),
            format!("--initial-cluster-state={}", if membership.is_founding { "new" } else { "existing" }),
            // The authority also signs for nodes and users, who must not get in.
            format!("--client-cert-allowed-hostname={ETCD_NAME}"),
            format!("--peer-cert-allowed-hostname={ETCD_NAME}"),
        ]);
        command.args([
            "--client-cert-auth",
            "--trusted-ca-file=ca.pem",
            "--cert-file=member.pem",
            "--key-file=member.pem",
        ]);
        command.args([
            "--peer-client-cert-auth",
            "--peer-trusted-ca-file=ca.pem",
            "--peer-cert-file=member.pem",
            "--peer-key-file=member.pem",
        ]);
        // Without a pre-vote, a member that comes back unseats etcd's leader. Entries are large, so few are kept in memory.
        command.args([
            "--data-dir=data",
            "--pre-vote",
            "--snapshot-count=10000",
            "--quota-backend-bytes=8589934592",
        ]);
        command.args(["--enable-grpc-gateway=false", "--logger=zap", "--log-level=warn"]);
        command
    }
}

/// Returns once etcd has been stopped by SIGTERM, and fails if it ends by itself.
pub async fn run_etcd(scheduler_folder: &Path) -> Result<(), SchedulerError> {
    let files = ControlPlaneFiles::beside(scheduler_folder);
    let membership =
        files.membership()?.ok_or_else(|| SchedulerError::NoMembership(files.membership_file()))?;
    let process = EtcdProcess {
        membership: &membership,
        folder: files.etcd_folder(),
        address: membership.address,
        client_port: ETCD_CLIENT_PORT,
        peer_port: ETCD_PEER_PORT,
    };
    let _lock = durable::lock_folder(&process.folder)?;
    let (key, lifetime) = (
        tls::key_pair()?,
        Config::of_members(&membership.settings).unwrap_or_default().certificate_lifetime(),
    );
    process.sign(&key, lifetime)?;
    let failed = || FileError::of("run", PROGRAM.as_ref());
    let mut stop = signal(SignalKind::terminate()).map_err(failed())?;
    let mut etcd =
        tokio::process::Command::from(process.command()).kill_on_drop(true).spawn().map_err(failed())?;
    loop {
        tokio::select! {
            biased;
            _ = stop.recv() => break,
            ended = etcd.wait() => return Err(SchedulerError::EtcdEnded(ended.map_err(failed())?)),
            () = tokio::time::sleep((lifetime / 4).min(LONGEST_PAUSE)) => {
                if let Err(error) = process.sign(&key, lifetime) {
                    tracing::error!("cannot renew etcd's certificate: {error}");
                }
            }
        }
    }
    // On this signal, etcd hands its own leadership over before it ends.
    if let Some(pid) = etcd.id() {
        let _ = kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM);
    }
    etcd.wait().await.map_err(failed())?;
    Ok(())
}
