//! The files whose code a process runs, reached through the process so that its root doesn't matter.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{OVERLAYFS_SUPER_MAGIC, fstatfs};

use super::{path_of, read};

pub struct CodeFile {
    /// As the process knows it.
    pub path: PathBuf,
    pub id: FileId,
    /// Opened with `O_PATH`, which has no effect on a device.
    handle: File,
}

/// Tells versions of a file apart, also when an inode number is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    /// `None` on an overlay: containers that share a layer see one real inode on different devices.
    pub(crate) device: Option<u64>,
    pub(crate) inode: u64,
    pub(crate) size: u64,
    pub(crate) changed: (i64, i64),
    pub(crate) modified: (i64, i64),
}

/// Each file that the process has mapped as code, once. Those that cannot be opened are errors.
pub fn code_files(pid: u32) -> io::Result<Vec<io::Result<CodeFile>>> {
    let maps = read(pid, "maps")?;
    let mut mappings: Vec<_> = maps.lines().filter_map(Mapping::parse).collect();
    mappings.sort_by_key(|mapping| (mapping.inode, mapping.device));
    mappings.dedup_by_key(|mapping| (mapping.inode, mapping.device));
    Ok(mappings.iter().map(|mapping| mapping.open(pid)).collect())
}

impl CodeFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let handle = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(path)?;
        Ok(Self { path: path.to_owned(), id: FileId::of(&handle)?, handle })
    }

    pub(crate) fn reader(&self) -> io::Result<File> {
        File::open(path_of(self.handle.as_fd()))
    }

    pub(crate) fn handle(&self) -> &File {
        &self.handle
    }
}

impl FileId {
    pub(crate) fn of(file: &File) -> io::Result<Self> {
        let facts = file.metadata()?;
        if !facts.is_file() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        let overlay = fstatfs(file)?.filesystem_type() == OVERLAYFS_SUPER_MAGIC;
        Ok(Self {
            device: (!overlay).then_some(facts.dev()),
            // An overlay may put the layer's number in the high bits.
            inode: if overlay { facts.ino() & u64::from(u32::MAX) } else { facts.ino() },
            size: facts.size(),
            changed: (facts.ctime(), facts.ctime_nsec()),
            modified: (facts.mtime(), facts.mtime_nsec()),
        })
    }

    /// Whether both may be one real inode, on which a second probe would fire twice.
    ///
    /// Renaming, linking or deleting a file changes its `changed`, but not what it is.
    pub(crate) fn same_inode(&self, other: &Self) -> bool {
        let same_content = (self.size, self.modified) == (other.size, other.modified);
        same_content
            && match (self.device, other.device) {
                (Some(one), Some(another)) => (one, self.inode) == (another, other.inode),
                _ => (self.inode as u32, self.changed) == (other.inode as u32, other.changed),
            }
    }
}

/// A line of `/proc/PID/maps`.
pub(crate) struct Mapping<'a> {
    range: (u64, u64),
    device: &'a str,
    inode: u64,
    path: &'a str,
}

impl<'a> Mapping<'a> {
    /// Only private code: a JIT's shared mappings are no ELF files, and take no probes.
    pub(crate) fn parse(line: &'a str) -> Option<Self> {
        let (range, rest) = line.split_once(' ')?;
        let mut fields = rest.get(2..)?.strip_prefix("xp ")?.splitn(4, ' ').skip(1);
        let (start, end) = range.split_once('-')?;
        let range = (u64::from_str_radix(start, 16).ok()?, u64::from_str_radix(end, 16).ok()?);
        let (device, inode, path) =
            (fields.next()?, fields.next()?.parse().ok()?, fields.next()?.trim_start());
        (inode != 0).then_some(Self { range, device, inode, path })
    }

    /// `map_files` also reaches deleted and replaced files, but needs a capability.
    fn open(&self, pid: u32) -> io::Result<CodeFile> {
        let open = |path: String| CodeFile::open(Path::new(&path));
        let (start, end) = self.range;
        let by_name = |error| {
            let file = open(format!("/proc/{pid}/root{}", self.path))?;
            if file.id.inode as u32 == self.inode as u32 { Ok(file) } else { Err(error) }
        };
        match open(format!("/proc/{pid}/map_files/{start:x}-{end:x}")).or_else(by_name) {
            Ok(file) => Ok(CodeFile { path: self.path.into(), ..file }),
            Err(error) => Err(io::Error::new(error.kind(), format!("cannot open {:?}: {error}", self.path))),
        }
    }
}
