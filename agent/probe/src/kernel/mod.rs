//! Loads the kernel programs, and attaches those that are not uprobes.

mod btf;
mod uprobe;

use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use aya::maps::{Map, MapData, MapError};
use aya::programs::{CgroupAttachMode, CgroupSkb, CgroupSkbAttachType, ProgramError, RawTracePoint, SockOps};
use aya::util::KernelVersion;
use aya::{Ebpf, EbpfLoader};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use overhear_ebpf_common::Config;

pub use self::uprobe::{Links, Uprobes};
use crate::channel::Setup;
use crate::{Error, mounts, sys};

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../ebpf/objects/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../ebpf/objects/aarch64.o");

/// Dropping it detaches everything that it attached.
pub struct Kernel(Ebpf);

/// Says why this kernel cannot be probed, if that is so. Needs no privileges.
pub fn check() -> Result<(), Error> {
    check_version()?;
    btf::layout()?;
    uprobe::pmu().map(drop)
}

fn check_version() -> Result<(), Error> {
    match KernelVersion::current() {
        Ok(version) if version < KernelVersion::new(5, 10, 0) => Err(Error::OldKernel(version.to_string())),
        _ => Ok(()),
    }
}

impl Kernel {
    /// Makes the maps. `flags` are `Config`'s.
    pub fn load(setup: &Setup, mut flags: u32) -> Result<Self, Error> {
        check_version()?;
        let (offsets, pids_controller) = btf::layout()?;
        if pids_controller.is_none() {
            flags &= !Config::CGROUP_V1;
        }
        if fs::read_link("/proc/self").ok() != Some(std::process::id().to_string().into()) {
            return Err(Error::ForeignProc);
        }
        let namespace =
            fs::metadata("/proc/self/ns/pid").map_or(Config::INITIAL_PID_NAMESPACE, |ns| ns.ino() as u32);
        let config = Config {
            pid_namespace: namespace,
            flags,
            pids_controller: pids_controller.unwrap_or(0),
            wake_at: setup.ring_size / 64,
            offsets,
        };
        raise_limits();
        let ebpf = EbpfLoader::new()
            .btf(None)
            .override_global("CONFIG", &config, true)
            .map_max_entries("RECORDS", setup.ring_size)
            .map_max_entries("STREAMS", setup.connections)
            .map_max_entries("CALLS", setup.connections)
            .load(OBJECT);
        ebpf.map(Self).map_err(Error::refused("make overhear's maps"))
    }

    pub fn uprobes(&self) -> Result<Uprobes, Error> {
        Uprobes::new(OBJECT, self.0.maps().filter_map(|(name, map)| Some((name, descriptor(map)?))))
    }

    /// Panics if the object has no such map.
    pub fn descriptor(&self, name: &str) -> BorrowedFd<'_> {
        self.0.map(name).and_then(descriptor).expect("the object has this map")
    }

    /// Call it after `uprobes`, which needs every map.
    pub fn take<M: TryFrom<Map, Error = MapError>>(&mut self, name: &str) -> Result<M, Error> {
        let map = self.0.take_map(name).expect("the object has this map");
        map.try_into().map_err(Error::refused("open a map"))
    }

    /// The program of that name, loaded.
    pub fn tracepoint(&mut self, name: &str) -> Result<&mut RawTracePoint, Error> {
        let program: &mut RawTracePoint = self.program(name)?;
        if program.fd().is_err() {
            program.load().map_err(Error::refused("load a tracepoint program"))?;
        }
        Ok(program)
    }

    pub fn trace(&mut self, name: &str) -> Result<(), Error> {
        self.tracepoint(name)?.attach(name).map(drop).map_err(Error::refused("attach to a tracepoint"))
    }

    /// Attaches at the root, since members can move between cgroups. Other sockets pass untouched.
    pub fn follow_sockets(&mut self) -> Result<(), Error> {
        let root = cgroup_root().map_err(Error::io("open the cgroup2 hierarchy"))?;
        // Links always leave room for other programs; the flag that says so is for older calls.
        let mode = CgroupAttachMode::Single;
        let refused = Error::refused("attach a socket program");
        for (name, kind) in
            [("ingress", CgroupSkbAttachType::Ingress), ("egress", CgroupSkbAttachType::Egress)]
        {
            let program: &mut CgroupSkb = self.program(name)?;
            program.load().and_then(|()| program.attach(&root, kind, mode)).map_err(&refused)?;
        }
        let program: &mut SockOps = self.program("own_socket")?;
        program.load().and_then(|()| program.attach(&root, mode)).map(drop).map_err(refused)
    }

    fn program<P>(&mut self, name: &str) -> Result<&mut P, Error>
    where
        for<'a> &'a mut P: TryFrom<&'a mut aya::programs::Program, Error = ProgramError>,
    {
        let program = self.0.program_mut(name).expect("the object has this program");
        program.try_into().map_err(Error::refused("use a program"))
    }
}

fn descriptor(map: &Map) -> Option<BorrowedFd<'_>> {
    let data: &MapData = match map {
        Map::Array(data) | Map::HashMap(data) | Map::RingBuf(data) | Map::SkStorage(data) => data,
        _ => return None,
    };
    Some(data.fd().as_fd())
}

fn cgroup_root() -> std::io::Result<OwnedFd> {
    match mounts::cgroup2() {
        Some(path) => Ok(File::open(path)?.into()),
        None => Ok(File::open(crate::inspect::path_of(sys::mount_cgroup2()?.as_fd()))?.into()),
    }
}

/// Each probe is a descriptor, and before Linux 5.11 maps count as locked memory.
fn raise_limits() {
    let _ = setrlimit(Resource::RLIMIT_MEMLOCK, libc::RLIM_INFINITY, libc::RLIM_INFINITY);
    if let Ok((_, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, hard, hard);
    }
}
