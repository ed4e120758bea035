//! A repository in an S3 bucket. It is always given credentials, so it never asks a cloud's metadata service for any.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use hostler_model::kinds::Bucket;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::runtime::Runtime;

use super::{Entry, Storage};

/// How long a request that cannot connect, or that the server fails, is tried again.
const RETRY_FOR: Duration = Duration::from_secs(20);

pub struct S3 {
    store: AmazonS3,
    bucket: Bucket,
    runtime: Runtime,
}

impl S3 {
    pub fn new(bucket: &Bucket) -> io::Result<Self> {
        hostler_api::tls::install_default_provider();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
        // The job's monitor gives up on a call that takes too long.
        let options = ClientOptions::new().with_allow_http(true).with_timeout_disabled();
        let mut builder = AmazonS3Builder::new()
            .with_client_options(options)
            .with_retry(RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() })
            .with_disable_bulk_delete(true)
            .with_bucket_name(&bucket.name)
            .with_region(&bucket.region)
            .with_access_key_id(bucket.access_key_id.expose())
            .with_secret_access_key(bucket.secret_access_key.expose());
        if let Some(endpoint) = &bucket.endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        Ok(Self { store: builder.build().map_err(io::Error::other)?, bucket: bucket.clone(), runtime })
    }

    fn key(&self, path: &str) -> Path {
        Path::from(format!("{}/{path}", self.bucket.prefix))
    }

    fn run<T>(&self, request: impl Future<Output = object_store::Result<T>>) -> io::Result<T> {
        self.runtime.block_on(request).map_err(|error| {
            let is_missing = matches!(error, object_store::Error::NotFound { .. });
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            let mut text = error.to_string();
            if let Some(cause) = causes.last().map(ToString::to_string).filter(|cause| !text.contains(cause))
            {
                text = format!("{text}: {cause}");
            }
            // A server's refusal may quote the key that it was shown.
            for secret in [&self.bucket.secret_access_key, &self.bucket.access_key_id] {
                text = text.replace(secret.expose(), "(hidden)");
            }
            let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
            io::Error::new(if is_missing { ErrorKind::NotFound } else { ErrorKind::Other }, text)
        })
    }
}

impl Storage for S3 {
    fn create(&self) -> io::Result<()> {
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let entries = self.store.list(Some(&self.key(folder))).map_ok(|object| Entry {
            name: object.location.filename().unwrap_or_default().to_owned(),
            size: object.size,
            modified: object.last_modified.into(),
        });
        self.run(entries.try_collect())
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        let key = self.key(path);
        let Some(range) = range else { return self.run(async { self.store.get(&key).await?.bytes().await }) };
        match self.run(self.store.get_range(&key, range.clone())) {
            Ok(bytes) if bytes.len() as u64 == range.end - range.start => Ok(bytes),
            Ok(_) => Err(ErrorKind::UnexpectedEof.into()),
            // A range that begins past the end is refused like any other bad request.
            Err(_) if self.run(self.store.head(&key))?.size < range.end => {
                Err(ErrorKind::UnexpectedEof.into())
            }
            Err(error) => Err(error),
        }
    }

    fn write(&self, path: &str, content: Vec<Bytes>) -> io::Result<()> {
        self.run(self.store.put(&self.key(path), content.into_iter().collect())).map(drop)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        hostler_api::durable::ignore_missing(self.run(self.store.delete(&self.key(path)))).map(drop)
    }

    fn remove_drafts(&self, _: &str) -> io::Result<()> {
        Ok(())
    }
}
