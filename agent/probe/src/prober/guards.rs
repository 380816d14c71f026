//! Notices writes to files that have probes. A file that is overwritten keeps them, in the wrong places.

use std::collections::HashMap;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use nix::errno::Errno;
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

use crate::analysis::Findings;
use crate::inspect::{self, CodeFile};

#[derive(Clone)]
pub struct Guards(Arc<Shared>);

/// Watches one file for as long as it lives.
pub struct Guard {
    guards: Guards,
    watch: WatchDescriptor,
    tripped: Arc<AtomicBool>,
}

struct Shared {
    /// Called after some guard has tripped.
    alarm: Box<dyn Fn() + Send + Sync>,
    watches: Mutex<Watches>,
}

#[derive(Default)]
struct Watches {
    /// Made at first use, and tried again if that fails.
    inotify: Option<Arc<Inotify>>,
    /// The guards of one file share a watch. Each has its count of them.
    shared: HashMap<WatchDescriptor, (usize, Arc<AtomicBool>)>,
}

impl Guards {
    pub fn new(alarm: impl Fn() + Send + Sync + 'static) -> Self {
        Self(Arc::new(Shared { alarm: Box::new(alarm), watches: Mutex::default() }))
    }

    pub fn watch(&self, file: &Arc<CodeFile>, _findings: &Arc<Findings>) -> io::Result<Guard> {
        let mut watches = self.lock();
        let inotify = match &watches.inotify {
            Some(inotify) => inotify.clone(),
            None => watches.inotify.insert(self.listen()?).clone(),
        };
        let flags = AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_ONESHOT;
        let path = inspect::path_of(file.handle().as_fd());
        let watch = inotify.add_watch(path.as_str(), flags).map_err(unguarded)?;
        let (users, tripped) = watches.shared.entry(watch).or_default();
        *users += 1;
        Ok(Guard { guards: self.clone(), watch, tripped: tripped.clone() })
    }

    fn listen(&self) -> io::Result<Arc<Inotify>> {
        let inotify = Arc::new(Inotify::init(InitFlags::IN_CLOEXEC).map_err(unguarded)?);
        let guards = self.clone();
        let reader = inotify.clone();
        thread::Builder::new().name("guards".to_owned()).spawn(move || {
            loop {
                // Each event ends a watch: a write, or the file or its volume going.
                let events = reader.read_events().unwrap_or_default();
                let some_lost = events.iter().any(|event| event.mask.contains(AddWatchFlags::IN_Q_OVERFLOW));
                let mut any = false;
                for (watch, (_, tripped)) in &guards.lock().shared {
                    if some_lost || events.iter().any(|event| event.wd == *watch) {
                        tripped.store(true, SeqCst);
                        any = true;
                    }
                }
                if any {
                    (guards.0.alarm)();
                }
            }
        })?;
        Ok(inotify)
    }

    fn lock(&self) -> MutexGuard<'_, Watches> {
        self.0.watches.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Guard {
    pub fn has_tripped(&self) -> bool {
        self.tripped.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let mut watches = self.guards.lock();
        let Watches { inotify: Some(inotify), shared } = &mut *watches else { return };
        let Some((users, _)) = shared.get_mut(&self.watch) else { return };
        *users -= 1;
        if *users == 0 {
            shared.remove(&self.watch);
            let _ = inotify.rm_watch(self.watch);
        }
    }
}

fn unguarded(cause: Errno) -> io::Error {
    let remedy = match cause {
        Errno::ENOSPC => "; raise the sysctl fs.inotify.max_user_watches",
        Errno::EMFILE => "; raise the sysctl fs.inotify.max_user_instances",
        _ => "",
    };
    io::Error::other(format!("inotify cannot watch it for writes ({cause}), so a probe is not safe{remedy}"))
}
