//! Finds where a path leads, without letting another user steer root to a file of their choice.
//!
//! Each part of the path is opened from the part before it, and judged by its descriptor. So nothing can
//! be swapped between the check and the use.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::errno::Errno;
pub use nix::fcntl::OFlag;
use nix::fcntl::{AT_FDCWD, AtFlags, openat, readlinkat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::{Uid, UnlinkatFlags, linkat, unlinkat};

use crate::identity;

/// The kernel's own limit.
const MAX_LINKS: usize = 40;

/// A name in an open folder. The name may not exist yet.
pub struct Place {
    folder: File,
    name: OsString,
    /// The name is a link in `/proc`, such as the one behind `/dev/stdout`, which only the kernel can follow.
    is_descriptor: bool,
}

/// What [`Place::put`] does if the name is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Keep,
    Replace,
}

impl Place {
    /// Follows `path` to its last name. As root or under sudo, it refuses another user's symbolic link.
    pub fn find(path: &Path) -> io::Result<Self> {
        Self::walk(path, None)
    }

    /// The same, but makes the folders that are missing on the way, with this mode.
    pub fn make_way(path: &Path, mode: u32) -> io::Result<Self> {
        Self::walk(path, Some(Mode::from_bits_truncate(mode)))
    }

    fn name(&self) -> &OsStr {
        &self.name
    }

    /// Whether it stands for an open descriptor, as `/dev/stdout` does.
    pub fn is_descriptor(&self) -> bool {
        self.is_descriptor
    }

    /// What is there now, if anything. It refuses what another user may have planted.
    pub fn look(&self) -> io::Result<Option<Metadata>> {
        match self.open_checked(OFlag::O_PATH, 0) {
            Ok(file) => file.metadata().map(Some),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Opens it, unless another user may have planted it. `mode` is for a file that `O_CREAT` makes.
    pub fn open(&self, flags: OFlag, mode: u32) -> io::Result<File> {
        debug_assert!(!flags.contains(OFlag::O_TRUNC), "it would take effect before the check");
        // Opening a FIFO waits for its other end, so only one that has passed the check is waited for.
        let is_regular = self.look()?.is_none_or(|facts| facts.is_file());
        if !is_regular || flags.contains(OFlag::O_NONBLOCK) {
            return self.open_checked(flags, mode);
        }
        loop {
            match self.open_checked(flags | OFlag::O_NONBLOCK, mode) {
                // A file server has a lease on it, which the kernel is now breaking.
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    thread::sleep(Duration::from_millis(10))
                }
                opened => return opened,
            }
        }
    }

    /// Puts a file with these bytes there, whole or not at all.
    pub fn put(&self, bytes: &[u8], mode: u32, existing: Existing) -> io::Result<()> {
        let mut staging = self.name.clone();
        staging.push(format!("#{:x}", RandomState::new().hash_one(())));
        let (folder, staging) = (&self.folder, &*staging);
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file = File::from(openat(folder, staging, flags, Mode::from_bits_truncate(mode))?);
        let placed = file.write_all(bytes).and_then(|()| match existing {
            Existing::Replace => Ok(renameat(folder, staging, folder, self.name())?),
            Existing::Keep => {
                // Nothing would ever replace a file that a crash has left empty.
                file.sync_all()?;
                match linkat(folder, staging, folder, self.name(), AtFlags::empty()) {
                    Ok(()) | Err(Errno::EEXIST) => Ok(()),
                    Err(error) => Err(error.into()),
                }
            }
        });
        if placed.is_err() || existing == Existing::Keep {
            let _ = unlinkat(folder, staging, UnlinkatFlags::NoRemoveDir);
        }
        placed
    }

    /// Gives it another name in its folder.
    pub fn rename(&self, name: &OsStr) -> io::Result<()> {
        Ok(renameat(&self.folder, self.name(), &self.folder, name)?)
    }

    /// Deletes a name in its folder. A link is deleted itself, and not followed.
    pub fn delete_sibling(&self, name: &OsStr) -> io::Result<()> {
        Ok(unlinkat(&self.folder, name, UnlinkatFlags::NoRemoveDir)?)
    }

    fn open_checked(&self, mut flags: OFlag, mode: u32) -> io::Result<File> {
        flags.set(OFlag::O_NOFOLLOW, !self.is_descriptor);
        let flags = flags | OFlag::O_CLOEXEC | OFlag::O_NOCTTY;
        let file = File::from(openat(&self.folder, self.name(), flags, Mode::from_bits_truncate(mode))?);
        if is_guarded() && !self.is_descriptor {
            refuse_planted(&self.name, &file.metadata()?, &self.folder.metadata()?)?;
        }
        Ok(file)
    }

    fn walk(path: &Path, folder_mode: Option<Mode>) -> io::Result<Self> {
        let look_flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
        let parts = |path: &Path| path.iter().rev().map(OsStr::to_owned).collect::<Vec<_>>();
        let mut ahead = parts(path);
        let start = if path.is_absolute() { "/" } else { "." };
        let mut folder = File::from(openat(AT_FDCWD, start, look_flags, Mode::empty())?);
        let mut links = 0;
        let mut invoker_s_link = None;
        let place = loop {
            let name = ahead.pop().ok_or(Errno::ENOENT)?;
            let look = || openat(&folder, &*name, look_flags | OFlag::O_NOFOLLOW, Mode::empty());
            let entry = File::from(match (look(), folder_mode) {
                (Err(Errno::ENOENT), _) if ahead.is_empty() => {
                    break Self { folder, name, is_descriptor: false };
                }
                (Err(Errno::ENOENT), Some(mode)) => {
                    if let Some(link) = &invoker_s_link {
                        stay_with_invoker(link, &folder)?;
                    }
                    match mkdirat(&folder, &*name, mode) {
                        Ok(()) | Err(Errno::EEXIST) => look()?,
                        Err(error) => return Err(error.into()),
                    }
                }
                (entry, _) => entry?,
            });
            let facts = entry.metadata()?;
            if !facts.is_symlink() {
                if ahead.is_empty() {
                    break Self { folder, name, is_descriptor: false };
                }
                folder = entry;
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Errno::ELOOP.into());
            }
            if is_guarded() {
                match owner(&facts) {
                    Owner::UsOrRoot => refuse_planted(&name, &facts, &folder.metadata()?)?,
                    Owner::Invoker => invoker_s_link = Some(name.clone()),
                    Owner::Other => return Err(refusal(&name, "another user's symbolic link")),
                }
            }
            if fstatfs(&entry)?.filesystem_type() != PROC_SUPER_MAGIC {
                // A first part of "/" makes `openat` start again at the root.
                ahead.extend(parts(readlinkat(&entry, "")?.as_ref()));
            } else if ahead.is_empty() {
                break Self { folder, name, is_descriptor: true };
            } else {
                folder = openat(&folder, &*name, look_flags, Mode::empty())?.into();
            }
        };
        if let Some(link) = &invoker_s_link {
            stay_with_invoker(link, &place.folder)?;
        }
        Ok(place)
    }
}

enum Owner {
    UsOrRoot,
    /// The user who ran sudo, while we are still root.
    Invoker,
    Other,
}

fn owner(facts: &Metadata) -> Owner {
    match Uid::from_raw(facts.uid()) {
        uid if uid.is_root() || uid == Uid::effective() => Owner::UsOrRoot,
        uid if is_invoker(uid) => Owner::Invoker,
        // In a user namespace the machine's root has another number, which the owner of /proc shows.
        _ if fs::metadata("/proc/self")
            .and(fs::metadata("/proc"))
            .is_ok_and(|it| it.uid() == facts.uid()) =>
        {
            Owner::UsOrRoot
        }
        _ => Owner::Other,
    }
}

fn is_invoker(uid: Uid) -> bool {
    identity::invoker().is_some_and(|(invoker, _)| invoker == uid)
}

/// An ordinary user may well work through a colleague's links, and is left to the kernel's own rules.
fn is_guarded() -> bool {
    Uid::effective().is_root() || is_invoker(Uid::effective())
}

/// Any program of the user who ran sudo can make a link, so such a link may not lead root elsewhere.
fn stay_with_invoker(link: &OsString, folder: &File) -> io::Result<()> {
    match owner(&folder.metadata()?) {
        Owner::Invoker => Ok(()),
        _ => Err(refusal(link, "another user's symbolic link, which leads out of that user's folders")),
    }
}

fn refuse_planted(name: &OsStr, entry: &Metadata, folder: &Metadata) -> io::Result<()> {
    let is_foreign = matches!(owner(entry), Owner::Other);
    let others_can_add = folder.mode() & 0o022 != 0 || !matches!(owner(folder), Owner::UsOrRoot);
    if is_foreign && entry.file_type().is_fifo() {
        Err(refusal(name, "another user's FIFO"))
    } else if is_foreign && entry.is_file() && others_can_add && entry.uid() != folder.uid() {
        Err(refusal(name, "another user's file in a shared folder"))
    } else if !entry.is_dir() && entry.nlink() > 1 && others_can_add {
        Err(refusal(name, "a hard link in a folder that another user can write to"))
    } else {
        Ok(())
    }
}

fn refusal(name: &OsStr, what: &str) -> io::Error {
    io::Error::new(
        ErrorKind::PermissionDenied,
        format!("{name:?} is {what}; remove it or choose another path"),
    )
}
