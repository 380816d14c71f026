//! Writes the span file and the folder store on the exporter's behalf.
//!
//! The exporter handles observed text, so its process may not open a file for writing. It sends finished
//! bytes to the [`Keeper`], which can run in another process. No request names a path, and the keeper
//! does not look into the bytes. A file that blocks holds up only the keeper.

mod channel;
mod folder;
mod lines;
mod tokens;

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

pub use self::channel::Channel;
use self::channel::Service;
use self::folder::{Objects, Sweep};
use self::lines::Lines;
use self::tokens::Token;
pub use self::tokens::TokenCopy;
use crate::content::store::{self, Location};
use crate::exporter::store_url;
use crate::{Error, Settings};

/// The exporter's ways to the keeper.
#[derive(Default)]
pub struct Files {
    pub(crate) out: Option<Arc<Channel>>,
    pub(crate) store: Option<Arc<Channel>>,
    pub(crate) sweep: Option<Arc<Channel>>,
    pub(crate) tokens: Vec<TokenCopy>,
}

/// The open files. Nothing is written until [`Self::start`].
#[derive(Default)]
pub struct Keeper {
    services: Vec<(UnixStream, Box<dyn Service>)>,
    tokens: Vec<Token>,
    descriptors: Vec<RawFd>,
}

impl Files {
    /// Opens what the settings name, and refuses what is unfit. It starts no thread, so a fork may follow.
    pub fn open(settings: &Settings) -> Result<(Self, Keeper), Error> {
        let mut files = Self::default();
        let mut keeper = Keeper::default();
        if let Some(url) = store_url(settings) {
            let opened = match Location::parse(url)? {
                Location::Folder(folder) => Objects::open(folder).and_then(|objects| {
                    if let Some(retention) = settings.content_retention {
                        files.sweep = Some(keeper.add(Sweep::new(&objects, retention))?);
                    }
                    files.store = Some(keeper.add(objects)?);
                    Ok(())
                }),
                Location::Bucket { .. } => Token::all().map(|tokens| {
                    files.tokens = tokens.iter().map(|token| token.copy.clone()).collect();
                    keeper.descriptors.extend(files.tokens.iter().map(|copy| copy.file.as_raw_fd()));
                    keeper.tokens = tokens;
                }),
            };
            opened.map_err(|error| store::cannot_open(url, &error))?;
        }
        if let Some(path) = &settings.out {
            let opened = Lines::open(path, settings).and_then(|lines| {
                keeper.descriptors.extend(lines.file().map(AsRawFd::as_raw_fd));
                keeper.add(lines)
            });
            let failed =
                |error| Error::setting("--out", format!("cannot write to {}: {error}", path.display()));
            files.out = Some(opened.map_err(failed)?);
        }
        Ok((files, keeper))
    }
}

impl Keeper {
    /// Those that it needs, for a process that closes all others.
    pub fn descriptors(&self) -> Vec<RawFd> {
        self.descriptors.clone()
    }

    /// Serves on threads of its own.
    pub fn start(self) -> Result<(), Error> {
        let builder = || thread::Builder::new().name("keeper".to_owned());
        let failed = |error: io::Error| Error::Thread(error.to_string());
        for (socket, mut service) in self.services {
            builder().spawn(move || channel::serve(socket, &mut *service)).map_err(failed)?;
        }
        for token in self.tokens {
            builder().spawn(move || token.follow()).map_err(failed)?;
        }
        Ok(())
    }

    fn add(&mut self, service: impl Service + 'static) -> io::Result<Arc<Channel>> {
        let (ours, theirs) = UnixStream::pair()?;
        self.descriptors.push(ours.as_raw_fd());
        self.services.push((ours, Box::new(service)));
        Channel::new(theirs).map(Arc::new)
    }
}
