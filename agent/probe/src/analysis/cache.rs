//! Keeps analyses on disk, one file for each version of a binary. It only saves time, so failures are ignored.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use nix::unistd::Uid;
use overhear_confine::place::{OFlag, Place};

use super::Findings;
use crate::inspect::{FileId, path_of};

const MAX_ENTRIES: usize = 8192;

pub struct Cache {
    folder: PathBuf,
    /// Counted at the first write.
    entries: OnceLock<AtomicUsize>,
}

impl Cache {
    pub fn new(cache_dir: &Path) -> Self {
        let version = format!("hooks-{}-{}", env!("CARGO_PKG_VERSION"), overhear_hooks::VERSION);
        Self { folder: cache_dir.join(version), entries: OnceLock::new() }
    }

    pub fn load(&self, id: &FileId) -> Option<Findings> {
        let folder = self.open()?;
        // Half an entry does not parse.
        serde_json::from_slice(&fs::read(entry(&folder, id)).ok()?).ok()
    }

    pub fn store(&self, id: &FileId, findings: &Findings) {
        let (Some(folder), Ok(text)) = (self.open(), serde_json::to_vec(findings)) else { return };
        let list = || fs::read_dir(path_of(folder.as_fd())).into_iter().flatten().flatten();
        let entries = self.entries.get_or_init(|| list().count().into());
        if entries.fetch_add(1, Relaxed) >= MAX_ENTRIES {
            entries.store(1, Relaxed);
            list().for_each(|old| drop(fs::remove_file(old.path())));
        }
        let _ = fs::write(entry(&folder, id), text);
    }

    /// Opened for each use, since it may be deleted at any time.
    fn open(&self) -> Option<File> {
        let open = || Place::find(&self.folder)?.open(OFlag::O_DIRECTORY, 0);
        let make = |_| Place::make_way(&self.folder.join("entry"), 0o700).and_then(|_| open());
        let folder = open().or_else(make).ok()?;
        // Whoever can write an entry can make a probe crash a program.
        let facts = folder.metadata().ok()?;
        (facts.uid() == Uid::effective().as_raw() && facts.mode() & 0o022 == 0).then_some(folder)
    }
}

fn entry(folder: &File, id: &FileId) -> String {
    format!("{}/{}", path_of(folder.as_fd()), blake3::hash(format!("{id:?}").as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::inspect::CodeFile;

    #[test]
    fn an_entry_serves_one_version_of_a_file_from_a_private_folder() {
        let folder = tempfile::tempdir().unwrap();
        let version = |text: &str| {
            fs::write(folder.path().join("library"), text).unwrap();
            CodeFile::open(&folder.path().join("library")).unwrap().id
        };
        let cache = Cache::new(&folder.path().join("cache"));
        let first = version("one");
        cache.store(&first, &Findings::default());
        assert_eq!(cache.load(&first), Some(Findings::default()));
        assert_eq!(cache.load(&version("another")), None);

        fs::set_permissions(&cache.folder, PermissionsExt::from_mode(0o777)).unwrap();
        assert_eq!(cache.load(&first), None);
    }
}
