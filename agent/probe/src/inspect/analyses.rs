//! Analyses a file once: results are kept in memory by inode, and on disk by content.

use std::collections::HashMap;
use std::ffi::c_void;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use memmap2::Mmap;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use nix::unistd::Uid;
use overhear_hooks::Analysis;

use super::{CodeFile, FileId};

pub const CACHE_DIR: &str = "/var/cache/overhear";

/// Smaller files are analysed about as fast as they are hashed.
const WORTH_STORING: u64 = 8 << 20;
const MAX_IN_MEMORY: usize = 16_384;
const MAX_ON_DISK: usize = 1024;
const CHANGED: &str = "it changed while it was read";

pub struct Analyses {
    known: HashMap<FileId, Arc<Analysis>>,
    folder: PathBuf,
    writers: Vec<JoinHandle<io::Result<()>>>,
}

impl Analyses {
    pub fn new(cache_dir: &Path) -> Self {
        let version = format!("hooks-{}-{}", env!("CARGO_PKG_VERSION"), overhear_hooks::VERSION);
        Self { known: HashMap::new(), folder: cache_dir.join(version), writers: Vec::new() }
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

    /// An entry is `SIZE/HASH`. A link named by the inode spares the hashing, and so does a new size.
    fn stored(&mut self, file: &CodeFile) -> io::Result<Analysis> {
        let load = |path: &Path| serde_json::from_slice::<Analysis>(&fs::read(path).ok()?).ok();
        let (id, reader) = (file.id, file.reader()?);
        let folder = self.folder.join(id.size.to_string());
        let link = folder.join(format!("inode-{}", blake3::hash(format!("{id:?}").as_bytes())));
        if let Some(analysis) = load(&link) {
            return Ok(analysis);
        }
        let name = if folder.exists() { Some(content_hash(&reader, id)?) } else { None };
        let analysis = match name.as_ref().and_then(|name| load(&folder.join(name))) {
            Some(analysis) => analysis,
            None => with_bytes(file, overhear_hooks::analyse)?,
        };
        if fs::read_dir(&self.folder).is_ok_and(|sizes| sizes.count() >= MAX_ON_DISK) {
            let _ = fs::remove_dir_all(&self.folder);
        }
        // A connection may be waiting for the result. Half an entry does not parse.
        let entry = serde_json::to_vec(&analysis)?;
        self.writers.retain(|writer| !writer.is_finished());
        self.writers.extend(thread::Builder::new().spawn(move || {
            let name = name.map_or_else(|| content_hash(&reader, id), Ok)?;
            DirBuilder::new().mode(0o700).recursive(true).create(&folder)?;
            fs::write(folder.join(&name), entry)?;
            symlink(name, link)
        }));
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

impl Drop for Analyses {
    fn drop(&mut self) {
        // The cache only saves time, so a failure is no matter.
        self.writers.drain(..).for_each(|writer| drop(writer.join()));
    }
}

/// By reading: a mapping would count the whole file as our memory.
fn content_hash(reader: &File, id: FileId) -> io::Result<String> {
    let hash = blake3::Hasher::new().update_reader(reader)?.finalize();
    if FileId::of(reader)? == id { Ok(hash.to_string()) } else { Err(io::Error::other(CHANGED)) }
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
        return Err(io::Error::other(CHANGED));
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
            let entries = analyses.folder.join((WORTH_STORING + 1).to_string());
            drop(analyses);
            fs::read_dir(entries)
                .unwrap()
                .filter(|entry| !entry.as_ref().unwrap().path().is_symlink())
                .count()
        };
        assert_eq!([entries_after("a", 1), entries_after("b", 1), entries_after("c", 2)], [1, 1, 2]);
    }
}
