//! Debian's cloud kernels, unpacked into the cache and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use anyhow::{Context, Result};

use crate::{CommandExt, cached};

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Kernel {
    V6_1,
    V6_12,
}

/// In the order of loading. Each kernel has some of them built in.
const MODULES: [&str; 11] = [
    "virtio_ring",
    "virtio",
    "virtio_pci_legacy_dev",
    "virtio_pci_modern_dev",
    "virtio_pci",
    "virtio_console",
    "fuse",
    "virtiofs",
    "overlay",
    "veth",
    "loop",
];

impl Kernel {
    /// A folder with `vmlinuz`, and `modules/` whose names sort in the order of loading.
    pub(crate) fn unpacked(self) -> Result<PathBuf> {
        let metapackage = match self {
            Self::V6_1 => "linux-image-cloud-amd64",
            Self::V6_12 => "linux-image-6.12-cloud-amd64",
        };
        cached("kernel", (metapackage, MODULES), |dir| {
            let download = tempfile::tempdir_in(dir)?;
            unpack(metapackage, download.path())?;
            let image = find(download.path(), "vmlinuz-*")?.context("the package has no kernel")?;
            fs::rename(image, dir.join("vmlinuz"))?;
            fs::create_dir(dir.join("modules"))?;
            for (index, name) in MODULES.iter().enumerate() {
                if let Some(module) = find(download.path(), &format!("{name}.ko*"))? {
                    let file = module.file_name().unwrap_or_default().display();
                    fs::rename(&module, dir.join(format!("modules/{index:02}-{file}")))?;
                }
            }
            Command::new("find")
                .arg(dir.join("modules"))
                .args(["-name", "*.xz", "-exec", "unxz", "{}", "+"])
                .run()
        })
    }
}

impl FromStr for Kernel {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "6.1" => Ok(Self::V6_1),
            "6.12" => Ok(Self::V6_12),
            _ => Err("expected 6.1 or 6.12"),
        }
    }
}

fn unpack(metapackage: &str, dir: &Path) -> Result<()> {
    let depends = Command::new("apt-cache").args(["depends", metapackage]).env("LC_ALL", "C").read()?;
    let package = depends
        .lines()
        .find_map(|line| line.trim().strip_prefix("Depends: "))
        .with_context(|| format!("apt does not know {metapackage}, which is in Debian 12"))?;
    Command::new("apt-get").args(["download", package]).current_dir(dir).read()?;
    let archive = find(dir, "*.deb")?.context("apt downloaded nothing")?;
    Command::new("dpkg-deb").arg("--extract").arg(archive).arg(dir).run()
}

fn find(dir: &Path, pattern: &str) -> Result<Option<PathBuf>> {
    Ok(Command::new("find").arg(dir).args(["-name", pattern]).read()?.lines().next().map(PathBuf::from))
}
