//! The content store: each piece of content once, as JSON at `v1/<2 hex digits>/<hash>.json`.

use std::path::{self, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures_util::future::join_all;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload, RetryConfig};
use overhear_model::hash::{Hash, HashKey};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::error::root_cause;
use crate::keeper::{Channel, Files, TokenCopy};
use crate::stats::{Output, Stats, lock};
use crate::{Error, Settings, otlp};

const FLAG: &str = "--content-store";
const LAYOUT: &str = "v1";
pub const MARKER_NAME: &str = "FORMAT";
pub const MARKER: &str = "overhear content store 1\n";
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
    target: Target,
    /// For a folder with a retention time, the keeper's sweep and the pause between two.
    sweep: Option<(Arc<Channel>, Duration)>,
    seen: Seen,
    queue: mpsc::UnboundedReceiver<(Hash, String)>,
    stats: Arc<Stats>,
}

pub fn open(
    url: &str,
    settings: &Settings,
    files: &Files,
    key: HashKey,
    capacity: usize,
    stats: &Arc<Stats>,
) -> Result<(Writer, Uploader), Error> {
    let target = Target::open(url, files)?;
    let retention = settings.content_retention;
    if retention.is_some() && matches!(target, Target::Bucket { .. }) {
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
    let sweep = files.sweep.clone().map(|keeper| (keeper, refresh(retention)));
    Ok((writer, Uploader { target, sweep, seen, queue: receiver, stats: stats.clone() }))
}

/// Writes the store's marker, to learn whether it takes objects.
pub async fn check(url: &str, files: &Files) -> Result<(), Error> {
    let target = Target::open(url, files)?;
    let put = target.put(None, MARKER.into());
    let cause = match tokio::time::timeout(Duration::from_secs(5), put).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(Failure::Refused(cause) | Failure::Passing(cause))) => cause,
        Err(_) => "no answer in 5 s".to_owned(),
    };
    Err(Error::setting(
        FLAG,
        format!("cannot write to {url}: {cause}; check the name and the AWS_* variables"),
    ))
}

/// An object still in use is written again this often, so that its age tells when it was last used.
pub fn refresh(retention: Option<Duration>) -> Duration {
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
        if let Some((keeper, pause)) = self.sweep.take() {
            // A short command, too, sweeps once before it ends.
            sweep(&keeper).await;
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(pause).await;
                    sweep(&keeper).await;
                }
            });
        }
        let mut batch = Vec::new();
        while self.queue.recv_many(&mut batch, PARALLEL).await > 0 {
            join_all(batch.drain(..).map(|(hash, json)| self.upload(hash, json, &self.stats.store))).await;
        }
    }

    async fn upload(&self, hash: Hash, json: String, output: &Output) {
        let bytes = weight(&json);
        let payload = PutPayload::from(json);
        loop {
            match self.target.put(Some(hash), payload.clone()).await {
                Ok(()) => break output.delivered(1),
                Err(Failure::Refused(cause)) => {
                    lock(&self.seen).remove(&hash);
                    break output.refused(1, &cause);
                }
                Err(Failure::Passing(cause)) => output.failed(&cause),
            }
            tokio::time::sleep(RETRY).await;
        }
        output.leave(1, bytes);
    }
}

/// Where objects are written.
enum Target {
    Bucket {
        bucket: AmazonS3,
        root: Path,
        _tokens: Vec<TokenCopy>,
    },
    /// The keeper writes the folder.
    Folder(Arc<Channel>),
}

enum Failure {
    Refused(String),
    /// A later attempt may succeed.
    Passing(String),
}

impl Target {
    fn open(url: &str, files: &Files) -> Result<Self, Error> {
        match (Location::parse(url)?, &files.store) {
            (Location::Folder(_), Some(keeper)) => Ok(Self::Folder(keeper.clone())),
            (Location::Folder(_), None) => unreachable!("the files were opened for the same settings"),
            (Location::Bucket { name, root }, _) => {
                let mut builder = AmazonS3Builder::from_env();
                for copy in &files.tokens {
                    builder = builder.with_config(copy.setting, copy.path());
                }
                let bucket = bucket(builder, &name).map_err(|error| cannot_open(url, &error))?;
                Ok(Self::Bucket { bucket, root, _tokens: files.tokens.clone() })
            }
        }
    }

    /// Without a hash, it is the store's marker.
    async fn put(&self, hash: Option<Hash>, payload: PutPayload) -> Result<(), Failure> {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        match self {
            Self::Bucket { bucket, root, .. } => {
                let path = hash.map_or_else(|| root.clone().join(MARKER_NAME), |hash| path(root, hash));
                bucket.put(&path, payload).await.map(drop).map_err(|error| match error {
                    NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. } => {
                        Failure::Refused(root_cause(&error))
                    }
                    _ => Failure::Passing(root_cause(&error)),
                })
            }
            Self::Folder(keeper) => {
                let mut request = Vec::new();
                if let Some(hash) = hash {
                    request.extend(hash.0.to_be_bytes());
                    payload.iter().for_each(|piece| request.extend_from_slice(piece));
                }
                keeper.ask(request).await.map_err(Failure::Passing)
            }
        }
    }
}

/// Looks up references for `read_spans`.
pub struct Reader {
    store: Box<dyn ObjectStore>,
    root: Path,
    runtime: Runtime,
}

impl Reader {
    pub fn open(url: &str) -> Result<Self, Error> {
        let failed = |error| cannot_open(url, &error);
        let (store, root): (Box<dyn ObjectStore>, _) = match Location::parse(url)? {
            Location::Bucket { name, root } => {
                (Box::new(bucket(AmazonS3Builder::from_env(), &name).map_err(failed)?), root)
            }
            Location::Folder(folder) => {
                (Box::new(LocalFileSystem::new_with_prefix(folder).map_err(failed)?), Path::default())
            }
        };
        Ok(Self { store, root, runtime: crate::exporter::runtime()? })
    }

    /// The objects' JSON, with `null` for each that is gone. `None` if all are.
    pub fn load<'a>(&self, hashes: impl Iterator<Item = &'a str>) -> Option<Vec<String>> {
        let get = async |hash: &str| {
            let path = path(&self.root, Hash(u128::from_str_radix(hash, 16).ok()?));
            let bytes = self.store.get(&path).await.ok()?.bytes().await.ok()?;
            String::from_utf8(bytes.into()).ok()
        };
        let hashes: Vec<&str> = hashes.collect();
        let load = |hashes: &[&str]| self.runtime.block_on(join_all(hashes.iter().map(|hash| get(hash))));
        let objects: Vec<_> = hashes.chunks(PARALLEL).flat_map(load).collect();
        let any = objects.iter().any(Option::is_some);
        any.then(|| objects.into_iter().map(|json| json.unwrap_or_else(|| "null".to_owned())).collect())
    }
}

/// What a store's URL names, down to the layout's own folder.
pub enum Location {
    Bucket { name: String, root: Path },
    Folder(PathBuf),
}

impl Location {
    pub fn parse(url: &str) -> Result<Self, Error> {
        match url.split_once("://").unwrap_or(("file", url)) {
            ("s3", rest) if !rest.is_empty() => {
                let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
                let root = Path::parse(prefix).map_err(|error| cannot_open(url, &error))?.join(LAYOUT);
                Ok(Self::Bucket { name: name.to_owned(), root })
            }
            ("file", folder) if !folder.is_empty() => Ok(Self::Folder(path::Path::new(folder).join(LAYOUT))),
            _ => Err(Error::setting(FLAG, "expected a folder, file:///FOLDER or s3://BUCKET/PREFIX")),
        }
    }
}

pub fn cannot_open(url: &str, error: &dyn std::error::Error) -> Error {
    Error::setting(FLAG, format!("cannot open {url}: {}", root_cause(error)))
}

/// An object's path under the layout's folder.
pub fn object_name(hash: Hash) -> String {
    format!("{:02x}/{hash}.json", hash.0 >> 120)
}

fn path(root: &Path, hash: Hash) -> Path {
    object_name(hash).split('/').fold(root.clone(), Path::join)
}

fn bucket(builder: AmazonS3Builder, name: &str) -> object_store::Result<AmazonS3> {
    otlp::use_ring();
    builder
        .with_bucket_name(name)
        .with_retry(RetryConfig { max_retries: 2, ..RetryConfig::default() })
        .build()
}

fn weight(json: &str) -> usize {
    json.len() + 64
}

async fn sweep(keeper: &Arc<Channel>) {
    if let Err(cause) = keeper.ask(Vec::new()).await {
        tracing::warn!("cannot delete expired content: {cause}");
    }
}
