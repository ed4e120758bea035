//! Reads volumes and shares.

use super::dependency::{self, Dependency};
use super::node::{Fields, Result};
use crate::document::Node;
use crate::limits;
use crate::problem::{Problem, quote};
use crate::request::fields;
use crate::request::origin::Origin;
use crate::resource::{Backing, Checksum, Download, Image, Share, ShareSource, Type, Volume, nfs};
use crate::value::{ByteSize, Reference, plain};

const SIZE: std::ops::RangeInclusive<ByteSize> = ByteSize::KIB..=ByteSize::gib(1 << 20);

pub(super) fn volume(
    fields: &Fields<'_>,
    r#type: Type,
    dependencies: &[Dependency],
    origin: &mut Origin,
) -> Result<Volume<Reference>> {
    let backing = if r#type == Type::FileVolume { Backing::File } else { Backing::Shared };
    let share = dependency::single(fields, "share", dependencies, origin)?;
    if backing == Backing::File && share.is_some() {
        let message =
            "a volume/file lives on its node and uses nothing; remove this, or use `type: volume/nfs`";
        return Err(Problem::at(origin.position_of("share"), message));
    }
    Ok(Volume {
        backing,
        size: fields.need("size")?.size("size", SIZE)?.round_up_to(ByteSize::KIB),
        image: fields.read("image", image)?,
        protect: fields.read("protect", Node::flag)?.unwrap_or_default(),
        share,
    })
}

fn image(node: &Node) -> Result<Image> {
    if !node.is_map() {
        let name = node.trimmed()?;
        if name.contains("://") {
            return Err(node.problem("an image by URL needs a checksum; write `{url: …, sha256: …}`"));
        }
        if !Image::is_file_name(&name) {
            let remedy = "put the image in one of the node's image folders, and give its name alone";
            return Err(node.problem(format!("{} is not a file name; {remedy}", quote(&name))));
        }
        return Ok(Image::Named(name));
    }
    let fields = Fields::of(node, "image", &[fields::IMAGE])?;
    let checksum = match (fields.get("sha256"), fields.get("sha512")) {
        (Some(digest), None) => Checksum::Sha256(hex_digest(digest, 64)?),
        (None, Some(digest)) => Checksum::Sha512(hex_digest(digest, 128)?),
        _ => return Err(node.problem("an image by URL needs one checksum; give `sha256` or `sha512`")),
    };
    Ok(Image::Url(Download { url: fields.read("url", image_url)?.unwrap_or_default(), checksum }))
}

fn image_url(node: &Node) -> Result<String> {
    let url = node.text()?.trim();
    node.check_length("this URL", url, limits::URL_BYTES)?;
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (scheme, host) =
        (scheme.to_ascii_lowercase(), rest.split(['/', '?', '#']).next().unwrap_or_default());
    let garbled = url.contains(|c: char| c.is_whitespace() || c.is_control());
    if !matches!(scheme.as_str(), "http" | "https") || host.is_empty() || garbled {
        return Err(
            node.problem("this is not an HTTP URL; write one such as `https://example.com/disk.qcow2`")
        );
    }
    if host.contains('@') {
        return Err(
            node.problem("anyone who can list volumes would see this URL's password; use a URL without one")
        );
    }
    Ok(format!("{scheme}://{rest}"))
}

fn hex_digest(node: &Node, digits: usize) -> Result<String> {
    let digest = plain(node.text()?).to_ascii_lowercase();
    if digest.len() != digits || !digest.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Err(node.problem(format!(
            "{} is not this kind of checksum; give its {digits} hex digits",
            quote(&digest)
        )));
    }
    Ok(digest)
}

pub(super) fn share(fields: &Fields<'_>) -> Result<Share> {
    let source = match (fields.get("path"), fields.get("url"), fields.get("options")) {
        (Some(path), None, None) => ShareSource::Path(absolute_path(path, path.text()?.trim())?),
        (Some(_), None, Some(options)) => {
            return Err(options.problem("a `path` share is already mounted; remove `options`, or use `url`"));
        }
        (None, Some(url), _) => export(url, fields)?,
        _ => return Err(Problem::at(fields.at, "a share needs one source; give `path` or `url`")),
    };
    Ok(Share { source, node_selector: fields.read("nodeSelector", Node::labels)?.unwrap_or_default() })
}

/// Drops repeated and trailing slashes, so that one folder has one spelling.
fn absolute_path(node: &Node, path: &str) -> Result<String> {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let unprintable = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    if !path.starts_with('/') || parts.contains(&"..") || path.len() > 1024 || path.contains(unprintable) {
        return Err(node
            .problem(format!("{} is not a plain absolute path; write one such as `/srv/vms`", quote(path))));
    }
    Ok(format!("/{}", parts.join("/")))
}

fn export(node: &Node, fields: &Fields<'_>) -> Result<ShareSource> {
    let url = node.text()?.trim();
    let rest =
        url.split_once("://").filter(|(scheme, _)| scheme.eq_ignore_ascii_case("nfs")).map(|(_, rest)| rest);
    let (server, export) = rest.map_or(("", ""), |rest| rest.split_at(rest.find('/').unwrap_or(rest.len())));
    // `nfs://server:/export` is the URL as people who know `mount` type it.
    let server = server.strip_suffix(':').unwrap_or(server).to_ascii_lowercase();
    node.check_length("the server's name", &server, limits::WORD_BYTES)?;
    if nfs::host_and_port(&server).is_none() || export.is_empty() {
        return Err(node.problem("this is not an NFS URL; write one such as `nfs://server/export`"));
    }
    let mut options = Vec::new();
    for item in fields.list("options", 32)? {
        for option in plain(item.text()?).split(',').map(str::trim).filter(|option| !option.is_empty()) {
            let option = option.to_ascii_lowercase();
            item.check_length("this option", &option, limits::WORD_BYTES)?;
            nfs::check_option(&option).map_err(|invalid| item.problem(invalid))?;
            options.push(option);
        }
    }
    if options.len() > 32 {
        return Err(fields.need("options")?.problem("this is past the limit of 32 `options`; use fewer"));
    }
    Ok(ShareSource::Nfs { server, export: absolute_path(node, export)?, options })
}
