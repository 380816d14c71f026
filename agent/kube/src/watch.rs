//! Follows this node's pods on the API server, on a thread of its own.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};
use std::{io, thread};

use futures_util::{StreamExt, future};
use k8s_openapi::api::core::v1::Pod;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::core::ApiResource;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Config};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tracing::warn;

use crate::pod::Listed;
use crate::tracker::Tracker;

const MAX_QUEUED: usize = 256;
const WARN_EVERY: Duration = Duration::from_secs(60);

/// Readable while updates wait.
pub struct Watch {
    updates: Receiver<Update>,
    bell: Arc<EventFd>,
}

/// For [`Tracker::update`].
pub struct Update {
    /// Of the watch that it came from.
    pub(crate) namespace: Option<String>,
    pub(crate) event: watcher::Event<Listed>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the kubeconfig {}: {}", .0.display(), .1)]
    Kubeconfig(PathBuf, String),
    #[error("found no usable kubeconfig and no service account of a pod; give --kubeconfig")]
    NoCluster,
    #[error("cannot make a Kubernetes client: {0}")]
    Client(Box<kube::Error>),
    #[error("cannot start watching pods")]
    Io(#[from] io::Error),
}

impl Watch {
    /// Fails on bad settings, but not on an API server that is down: it keeps trying.
    pub fn start(tracker: &Tracker) -> Result<Self, Error> {
        let settings = tracker.settings();
        let node = match &settings.node {
            Some(node) => node.clone(),
            // As the kubelet names it.
            None => nix::unistd::gethostname().map_err(io::Error::from)?.to_string_lossy().to_lowercase(),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(client(settings.kubeconfig.clone()))?;
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let bell = Arc::new(EventFd::from_flags(flags).map_err(io::Error::from)?);
        let (sender, updates) = sync_channel(MAX_QUEUED);
        let (namespaces, rung) = (tracker.namespaces(), bell.clone());
        thread::Builder::new().name("pods".to_owned()).spawn(move || {
            let watches = namespaces.into_iter().map(|name| follow(&client, name, &node, &sender, &rung));
            runtime.block_on(future::join_all(watches));
        })?;
        Ok(Self { updates, bell })
    }

    /// Those that have come. Never waits.
    pub fn updates(&self) -> impl Iterator<Item = Update> {
        let _ = self.bell.read();
        self.updates.try_iter()
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

async fn client(kubeconfig: Option<PathBuf>) -> Result<Client, Error> {
    let config = match kubeconfig {
        None => Config::infer().await.map_err(|_| Error::NoCluster)?,
        Some(path) => {
            let options = KubeConfigOptions::default();
            let load =
                async { Config::from_custom_kubeconfig(Kubeconfig::read_from(&path)?, &options).await };
            load.await.map_err(|error| match error {
                // The parser's own message quotes the file, which holds credentials.
                KubeconfigError::Parse(_) => Error::Kubeconfig(path, "it is not a kubeconfig".to_owned()),
                other => Error::Kubeconfig(path, other.to_string()),
            })?
        }
    };
    Client::try_from(config).map_err(|error| Error::Client(error.into()))
}

async fn follow(
    client: &Client,
    namespace: Option<String>,
    node: &str,
    sender: &SyncSender<Update>,
    bell: &EventFd,
) {
    let resource = ApiResource::erase::<Pod>(&());
    let api: Api<Listed> = match &namespace {
        Some(name) => Api::namespaced_with(client.clone(), name, &resource),
        None => Api::all_with(client.clone(), &resource),
    };
    // From the API server's cache, which has an index by node: every node asks at once after an upgrade.
    let config = watcher::Config::default().fields(&format!("spec.nodeName={node}")).any_semantic();
    let mut events = watcher(api, config).default_backoff().boxed();
    let mut warned: Option<Instant> = None;
    let mut pods = 0_usize;
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                match event {
                    watcher::Event::InitApply(_) => pods += 1,
                    // On any node, at least the system's pods would be listed.
                    watcher::Event::InitDone if pods == 0 && namespace.is_none() => {
                        warn!("the API server knows no pod on a node named {node}; check --node");
                    }
                    _ => {}
                }
                if sender.send(Update { namespace: namespace.clone(), event }).is_err() {
                    return;
                }
                let _ = bell.write(1);
            }
            Err(error) if warned.is_none_or(|at| at.elapsed() > WARN_EVERY) => {
                warned = Some(Instant::now());
                warn!("cannot watch pods, so new pods and changes go unseen for now: {}", cause(&error));
            }
            Err(_) => {}
        }
    }
}

/// The API server's own words, or else the innermost error, such as "Connection refused".
fn cause(error: &watcher::Error) -> String {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        WatchError(status)
        | InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status)) => status.message.clone(),
        _ => {
            let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
            chain.last().map(ToString::to_string).unwrap_or_default()
        }
    }
}
