//! Analyses a file once: results are kept in memory by inode, and on disk by content.

use std::collections::HashMap;
use std::ffi::c_void;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use memmap2::Mmap;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::Uid;
use overhear_hooks::Analysis;

use super::{CodeFile, FileId};

pub const CACHE_DIR: &str = "/var/cache/overhear";

/// Smaller files are analysed about as fast as they are hashed.
const WORTH_STORING: u64 = 8 << 20;
const MAX_IN_MEMORY: usize = 16_384;
const MAX_ON_DISK: usize = 4096;

pub struct Analyses {
    known: HashMap<FileId, Arc<Analysis>>,
    folder: PathBuf,
}

impl Analyses {
    pub fn new(cache_dir: &Path) -> Self {
        let version = format!("hooks-{}-{}", env!("CARGO_PKG_VERSION"), overhear_hooks::VERSION);
        Self { known: HashMap::new(), folder: cache_dir.join(version) }
    }

    pub fn get(&mut self, file: &CodeFile) -> io::Result<Arc<Analysis>> {
        if let Some(known) = self.known.get(&file.id) {
            return Ok(known.clone());
        }
        let analysis = Arc::new(if file.id.size >= WORTH_STORING && self.folder_is_ours() {
            self.stored(file)?
        } else {
            with_bytes(file, overhear_hooks::analyse)?
        });
        if self.known.len() >= MAX_IN_MEMORY {
            self.known.clear();
        }
        self.known.insert(file.id, analysis.clone());
        Ok(analysis)
    }

    /// An entry is named by the content's hash. A link named by the inode spares the hashing.
    fn stored(&self, file: &CodeFile) -> io::Result<Analysis> {
        let load = |name: &str| serde_json::from_slice(&fs::read(self.folder.join(name)).ok()?).ok();
        let link = format!("inode-{}", blake3::hash(format!("{:?}", file.id).as_bytes()));
        if let Some(analysis) = load(&link) {
            return Ok(analysis);
        }
        let (name, analysis) = with_bytes(file, |bytes| {
            let name = blake3::hash(bytes).to_string();
            let analysis = load(&name).unwrap_or_else(|| overhear_hooks::analyse(bytes));
            (name, analysis)
        })?;
        // The cache only saves time, and half an entry does not parse.
        if fs::read_dir(&self.folder).is_ok_and(|entries| entries.count() >= MAX_ON_DISK) {
            let _ = fs::remove_dir_all(&self.folder);
        }
        let _ = fs::write(self.folder.join(&name), serde_json::to_vec(&analysis)?);
        let _ = symlink(name, self.folder.join(link));
        Ok(analysis)
    }

    /// Whoever can write an entry can make a probe crash a program.
    fn folder_is_ours(&self) -> bool {
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(&self.folder);
        self.folder.ancestors().take(2).all(|folder| {
            fs::metadata(folder)
                .is_ok_and(|facts| facts.uid() == Uid::effective().as_raw() && facts.mode() & 0o022 == 0)
        })
    }
}

/// The start and length of the mapping that `with_bytes` has lent out.
static MAPPED: [AtomicUsize; 2] = [AtomicUsize::new(0), AtomicUsize::new(0)];

/// Lends out a file's bytes. If the file changes meanwhile, the result is an error.
fn with_bytes<T>(file: &CodeFile, inspect: impl FnOnce(&[u8]) -> T) -> io::Result<T> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let reader = file.reader()?;
    // SAFETY: another process can change the bytes, but then the result is thrown away.
    let bytes = unsafe { Mmap::map(&reader)? };
    MAPPED[0].store(bytes.as_ptr() as usize, SeqCst);
    MAPPED[1].store(bytes.len(), SeqCst);
    let handler = SigAction::new(SigHandler::SigAction(zero_mapping), SaFlags::SA_RESETHAND, SigSet::empty());
    // SAFETY: the handler only makes a system call.
    unsafe { sigaction(Signal::SIGBUS, &handler)? };
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| inspect(&bytes)));
    let whole = MAPPED[1].swap(0, SeqCst) != 0 || bytes.is_empty();
    if !whole || FileId::of(&reader)? != file.id {
        return Err(io::Error::other("it changed while it was read"));
    }
    result.map_err(|_| io::Error::other("its analysis failed"))
}

/// Anyone can truncate a library while we read it. That must not end the daemon.
extern "C" fn zero_mapping(_: i32, _: *mut libc::siginfo_t, _: *mut c_void) {
    let (start, len) = (MAPPED[0].load(SeqCst), MAPPED[1].swap(0, SeqCst));
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the range is our own mapping, or empty. Any other fault comes again, and is then fatal.
    unsafe { libc::mmap(start as *mut c_void, len, libc::PROT_READ, flags, -1, 0) };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_truncated_while_it_is_read_is_an_error() {
        let victim = tempfile::NamedTempFile::new().unwrap();
        fs::write(&victim, vec![1; 1 << 16]).unwrap();
        let result = with_bytes(&CodeFile::open(victim.path()).unwrap(), |bytes| {
            victim.as_file().set_len(0).unwrap();
            bytes.iter().map(|byte| u64::from(*byte)).sum::<u64>()
        });
        assert_eq!(result.unwrap_err().to_string(), "it changed while it was read");
    }

    #[test]
    fn a_copy_shares_the_stored_analysis_and_an_edit_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let entries_after = |name: &str, last: u8| {
            let mut bytes = vec![0; WORTH_STORING as usize];
            bytes.push(last);
            fs::write(folder.path().join(name), bytes).unwrap();
            let mut analyses = Analyses::new(&folder.path().join("cache"));
            analyses.get(&CodeFile::open(&folder.path().join(name)).unwrap()).unwrap();
            fs::read_dir(&analyses.folder)
                .unwrap()
                .filter(|entry| !entry.as_ref().unwrap().path().is_symlink())
                .count()
        };
        assert_eq!([entries_after("a", 1), entries_after("b", 1), entries_after("c", 2)], [1, 1, 2]);
    }
}
