//! The built pages, which are a part of the binary.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;

use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use flate2::Compression;
use flate2::write::GzEncoder;
use include_dir::{Dir, File, include_dir};

static BUILT: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/ui/dist");
/// The files in this folder have the hash of their content in their names.
const HASHED: &str = "assets/";

static COMPRESSED: LazyLock<HashMap<&Path, Vec<u8>>> = LazyLock::new(|| {
    let compress = |file: &'static File<'static>| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        Some((file.path(), encoder.write_all(file.contents()).and(encoder.finish()).ok()?))
    };
    BUILT.files().chain(BUILT.dirs().flat_map(Dir::files)).filter_map(compress).collect()
});

fn media_type(path: &Path) -> &'static str {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}

/// Any path that is no file is one of the views, and those are all one page.
pub async fn serve(uri: Uri, headers: HeaderMap) -> Response {
    let path = uri.path().trim_start_matches('/');
    let is_hashed = path.starts_with(HASHED);
    let Some(file) = BUILT.get_file(path).or_else(|| BUILT.get_file("index.html").filter(|_| !is_hashed))
    else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let caching = if is_hashed { "max-age=31536000, immutable" } else { "no-cache" };
    let own = [
        (header::CONTENT_TYPE, media_type(file.path())),
        (header::CACHE_CONTROL, caching),
        (header::VARY, "accept-encoding"),
    ];
    let accepted = headers.get(header::ACCEPT_ENCODING).and_then(|value| value.to_str().ok());
    match accepted.filter(|accepted| accepted.contains("gzip")).and_then(|_| COMPRESSED.get(file.path())) {
        Some(compressed) => {
            (own, [(header::CONTENT_ENCODING, "gzip")], compressed.as_slice()).into_response()
        }
        None => (own, file.contents()).into_response(),
    }
}
