//! Asks a web server for an image or for its list of checksums, within the node's [`Policy`].

use std::net::SocketAddr;
use std::time::Duration;

use hostler_drivers::Fault;
use hostler_model::kinds::volume::Login;
use hostler_model::kinds::{Checksum, Download};
use reqwest::header::{LOCATION, RANGE};
use reqwest::{Response, Url};

use super::policy::{Policy, own_addresses};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const REDIRECTS: usize = 10;
const LONGEST_LIST: usize = 4 << 20;

/// Fetches `url` from the byte `from` on, if the server can. It follows redirects itself, so that each one is checked as the
/// first URL is. Only the server of the download's own URL is given its login.
pub async fn get(
    url: &str,
    from: u64,
    download: &Download,
    policy: impl Fn() -> Policy,
) -> Result<Response, Fault> {
    let origin = Url::parse(&download.url).map_err(Fault::lasting)?.origin();
    let mut url = Url::parse(url).map_err(Fault::lasting)?;
    for _ in 0..=REDIRECTS {
        let login = download.login.as_deref().filter(|_| url.origin() == origin);
        let response = get_one(&url, from, login, &policy()).await?;
        let status = response.status();
        match response.headers().get(LOCATION).filter(|_| status.is_redirection()) {
            Some(location) => {
                let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
                url = next.map_err(|_| Fault::lasting("the server redirects to what is no URL"))?;
            }
            None if status.is_success() => return Ok(response),
            None => {
                let is_lasting = status.is_client_error() && !matches!(status.as_u16(), 408 | 429);
                let remedy =
                    if status.as_u16() == 401 { "; check `username` and `password`, or `token`" } else { "" };
                return Err(Fault::lasting_if(is_lasting, format!("the server answered {status}{remedy}")));
            }
        }
    }
    Err(Fault::lasting(format!("the server redirects more than {REDIRECTS} times")))
}

/// Connects only to the very addresses that were checked. Unlike cluster traffic, it trusts the host's own authorities
/// and honours its proxy variables.
async fn get_one(url: &Url, from: u64, login: Option<&Login>, policy: &Policy) -> Result<Response, Fault> {
    let host = url.host_str().unwrap_or_default();
    let port = url.port_or_known_default().unwrap_or_default();
    policy
        .access
        .check_source(url.as_str())
        .map_err(|why| Fault::lasting(format!("it leads to {host}, where the URL {why}")))?;
    // A name that only a proxy can resolve gets no address here, and so no direct connection.
    let resolved = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await.map(Vec::from_iter);
    let (targets, own): (&[SocketAddr], _) = (resolved.as_deref().unwrap_or_default(), own_addresses()?);
    targets.iter().try_for_each(|target| policy.check(*target, &own))?;
    hostler_api::tls::install_default_provider();
    let client = reqwest::Client::builder()
        .resolve_to_addrs(host, targets)
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(STALL_TIMEOUT)
        .user_agent(concat!("hostler/", env!("CARGO_PKG_VERSION")));
    let request = client.build().map_err(broken)?.get(url.clone());
    let request = match login {
        None => request,
        Some(Login::Basic { username, password }) => request.basic_auth(username, Some(password.expose())),
        Some(Login::Bearer(token)) => request.bearer_auth(token.expose()),
    };
    let request = if from > 0 { request.header(RANGE, format!("bytes={from}-")) } else { request };
    request.send().await.map_err(|error| resolved.err().map_or_else(|| broken(error), Fault::passing))
}

pub fn broken(error: reqwest::Error) -> Fault {
    Fault::passing(hostler_api::root_cause(&error))
}

/// The checksum that the download's list has for the file that its URL names.
pub async fn listed_checksum(download: &Download, policy: &Policy) -> Result<Checksum, Fault> {
    let mut response =
        get(download.checksums.as_deref().unwrap_or_default(), 0, download, || policy.clone()).await?;
    let mut list = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broken)? {
        list.extend(chunk);
        if list.len() > LONGEST_LIST {
            return Err(Fault::lasting("it is past the limit of 4 MiB, and so is no list of checksums"));
        }
    }
    let url = Url::parse(&download.url).map_err(Fault::lasting)?;
    let file = percent_encoding::percent_decode_str(url.path().rsplit('/').next().unwrap_or_default())
        .decode_utf8_lossy();
    Checksum::listed(&String::from_utf8_lossy(&list), &file).map_err(Fault::lasting)
}
