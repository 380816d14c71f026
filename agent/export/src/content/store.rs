//! The content store: each piece of content once, as JSON at `v1/<2 hex digits>/<hash>.json`.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{self, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::join_all;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload, RetryConfig};
use overhear_model::hash::{Hash, HashKey};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::error::root_cause;
use crate::stats::{Output, Stats, lock};
use crate::{Error, Settings, otlp};

const FLAG: &str = "--content-store";
const LAYOUT: &str = "v1";
const MAX_SEEN: usize = 1 << 16;
const PARALLEL: usize = 16;
const RETRY: Duration = Duration::from_secs(1);

/// Hashes content, and queues what is new for the `Uploader`.
pub struct Writer {
    key: [u8; 32],
    seen: Seen,
    refresh: Duration,
    capacity: usize,
    queue: mpsc::UnboundedSender<(Hash, String)>,
    stats: Arc<Stats>,
}

/// When each hash was last queued.
type Seen = Arc<Mutex<HashMap<Hash, Instant>>>;

pub struct Uploader {
    location: Location,
    retention: Option<Duration>,
    seen: Seen,
    queue: mpsc::UnboundedReceiver<(Hash, String)>,
    stats: Arc<Stats>,
}

pub fn open(
    url: &str,
    settings: &Settings,
    key: HashKey,
    capacity: usize,
    stats: &Arc<Stats>,
) -> Result<(Writer, Uploader), Error> {
    let location = Location::open(url, true)?;
    let retention = settings.content_retention;
    if retention.is_some() && location.folder.is_none() {
        return Err(Error::setting(
            "--content-retention",
            "is for a folder; give the bucket a lifecycle rule",
        ));
    }
    let (sender, receiver) = mpsc::unbounded_channel();
    let seen = Seen::default();
    let writer = Writer {
        key: blake3::derive_key("overhear content store v1", &key.0),
        seen: seen.clone(),
        refresh: refresh(retention),
        capacity,
        queue: sender,
        stats: stats.clone(),
    };
    Ok((writer, Uploader { location, retention, seen, queue: receiver, stats: stats.clone() }))
}

/// Writes the store's marker, to learn whether it takes objects.
pub async fn check(url: &str) -> Result<(), Error> {
    let location = Location::open(url, true)?;
    let marker = location.root.clone().join("FORMAT");
    let put = location.store.put(&marker, "overhear content store 1\n".into());
    let cause = match tokio::time::timeout(Duration::from_secs(5), put).await {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => root_cause(&error),
        Err(_) => "no answer in 5 s".to_owned(),
    };
    Err(Error::setting(
        FLAG,
        format!("cannot write to {url}: {cause}; check the name and the AWS_* variables"),
    ))
}

/// An object still in use is written again this often, so that its age tells when it was last used.
fn refresh(retention: Option<Duration>) -> Duration {
    let hour = Duration::from_secs(3600);
    retention.map_or(hour, |retention| (retention / 8).clamp(Duration::from_secs(1), hour))
}

impl Writer {
    /// `None` if the queue has no room for it.
    pub fn put(&mut self, json: String) -> Option<Hash> {
        let digest = blake3::keyed_hash(&self.key, json.as_bytes());
        let hash = Hash(u128::from_be_bytes(*digest.as_bytes().first_chunk()?));
        let mut seen = lock(&self.seen);
        if seen.get(&hash).is_some_and(|queued| queued.elapsed() < self.refresh) {
            return Some(hash);
        }
        let output = &self.stats.store;
        if output.bytes() >= self.capacity {
            output.drop_unqueued(1, "its queue is full");
            return None;
        }
        if seen.len() == MAX_SEEN {
            seen.clear();
        }
        seen.insert(hash, Instant::now());
        output.enter(weight(&json));
        self.queue.send((hash, json)).ok().map(|()| hash)
    }
}

impl Uploader {
    /// Ends when the `Writer` is gone and the queue is empty.
    pub async fn run(mut self) {
        if let (Some(folder), Some(retention)) = (self.location.folder.clone(), self.retention) {
            // A short command, too, sweeps once before it ends.
            sweep(folder.clone(), retention).await;
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(refresh(Some(retention))).await;
                    sweep(folder.clone(), retention).await;
                }
            });
        }
        let mut batch = Vec::new();
        while self.queue.recv_many(&mut batch, PARALLEL).await > 0 {
            join_all(batch.drain(..).map(|(hash, json)| self.upload(hash, json, &self.stats.store))).await;
        }
    }

    async fn upload(&self, hash: Hash, json: String, output: &Output) {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let (path, bytes, payload) = (self.location.path(hash), weight(&json), PutPayload::from(json));
        loop {
            match self.location.store.put(&path, payload.clone()).await {
                Ok(_) => break output.delivered(1),
                Err(error @ (NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. })) => {
                    lock(&self.seen).remove(&hash);
                    break output.refused(1, &root_cause(&error));
                }
                Err(error) => output.failed(&root_cause(&error)),
            }
            tokio::time::sleep(RETRY).await;
        }
        output.leave(1, bytes);
    }
}

/// Looks up references for `read_spans`.
pub struct Reader {
    location: Location,
    runtime: Runtime,
}

impl Reader {
    pub fn open(url: &str) -> Result<Self, Error> {
        Ok(Self { location: Location::open(url, false)?, runtime: crate::exporter::runtime()? })
    }

    /// The objects' JSON, with `null` for each that is gone. `None` if all are.
    pub fn load<'a>(&self, hashes: impl Iterator<Item = &'a str>) -> Option<Vec<String>> {
        let get = async |hash: &str| {
            let path = self.location.path(Hash(u128::from_str_radix(hash, 16).ok()?));
            let bytes = self.location.store.get(&path).await.ok()?.bytes().await.ok()?;
            String::from_utf8(bytes.into()).ok()
        };
        let hashes: Vec<&str> = hashes.collect();
        let load = |hashes: &[&str]| self.runtime.block_on(join_all(hashes.iter().map(|hash| get(hash))));
        let objects: Vec<_> = hashes.chunks(PARALLEL).flat_map(load).collect();
        let any = objects.iter().any(Option::is_some);
        any.then(|| objects.into_iter().map(|json| json.unwrap_or_else(|| "null".to_owned())).collect())
    }
}

struct Location {
    store: Box<dyn ObjectStore>,
    root: Path,
    /// The layout's folder, if the store is one.
    folder: Option<PathBuf>,
}

impl Location {
    fn open(url: &str, create: bool) -> Result<Self, Error> {
        let failed = |error: &dyn std::error::Error| {
            Error::setting(FLAG, format!("cannot open {url}: {}", root_cause(error)))
        };
        match url.split_once("://").unwrap_or(("file", url)) {
            ("s3", rest) if !rest.is_empty() => {
                otlp::use_ring();
                let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
                let retry = RetryConfig { max_retries: 2, ..RetryConfig::default() };
                let store = builder.with_retry(retry).build().map_err(|error| failed(&error))?;
                let root = Path::parse(prefix).map_err(|error| failed(&error))?.join(LAYOUT);
                Ok(Self { store: Box::new(store), root, folder: None })
            }
            ("file", folder) if !folder.is_empty() => {
                let folder = path::Path::new(folder).join(LAYOUT);
                if create {
                    DirBuilder::new()
                        .recursive(true)
                        .mode(0o700)
                        .create(&folder)
                        .map_err(|error| failed(&error))?;
                }
                let store = LocalFileSystem::new_with_prefix(&folder).map_err(|error| failed(&error))?;
                Ok(Self { store: Box::new(store), root: Path::default(), folder: Some(folder) })
            }
            _ => Err(Error::setting(FLAG, "expected a folder, file:///FOLDER or s3://BUCKET/PREFIX")),
        }
    }

    fn path(&self, hash: Hash) -> Path {
        self.root.clone().join(format!("{:02x}", hash.0 >> 120)).join(format!("{hash}.json"))
    }
}

fn weight(json: &str) -> usize {
    json.len() + 64
}

async fn sweep(folder: PathBuf, retention: Duration) {
    let age = retention.saturating_add(refresh(Some(retention)));
    if let Ok(Err(error)) = tokio::task::spawn_blocking(move || delete_older(&folder, age)).await {
        tracing::warn!("cannot delete expired content: {error}");
    }
}

/// Touches only files that are named as the store names them.
fn delete_older(folder: &path::Path, age: Duration) -> io::Result<()> {
    let is_object = |name: &str| {
        // An interrupted write leaves its staging file, whose name goes on after `.json`.
        name.split_once(".json")
            .is_some_and(|(hash, _)| hash.len() == 32 && u128::from_str_radix(hash, 16).is_ok())
    };
    let shards = (0..=u8::MAX).filter_map(|shard| fs::read_dir(folder.join(format!("{shard:02x}"))).ok());
    for entry in shards.flatten().flatten() {
        let written = entry.metadata().and_then(|metadata| metadata.modified());
        if entry.file_name().to_str().is_some_and(is_object)
            && written.is_ok_and(|written| written.elapsed().is_ok_and(|elapsed| elapsed > age))
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
