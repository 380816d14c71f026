//! Copies of the token files that S3's credentials come from.
//!
//! Kubernetes renews them, and only the user that overhear was started as may read them.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use nix::sys::memfd::{MFdFlags, memfd_create};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};

const REFRESH: Duration = Duration::from_secs(2);

/// A file in memory, which a forked keeper shares with the exporter.
#[derive(Clone)]
pub struct TokenCopy {
    /// The setting that names the original.
    pub setting: AmazonS3ConfigKey,
    pub file: Arc<File>,
}

impl TokenCopy {
    /// It is valid for as long as this value lives.
    pub fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.file.as_raw_fd())
    }
}

pub struct Token {
    pub copy: TokenCopy,
    original: String,
    copied: Vec<u8>,
}

impl Token {
    /// Those that the environment names.
    pub fn all() -> io::Result<Vec<Self>> {
        let environment = AmazonS3Builder::from_env();
        let mut tokens = Vec::new();
        for setting in
            [AmazonS3ConfigKey::WebIdentityTokenFile, AmazonS3ConfigKey::ContainerAuthorizationTokenFile]
        {
            if let Some(original) = environment.get_config_value(&setting) {
                let file = Arc::new(memfd_create("token", MFdFlags::MFD_CLOEXEC)?.into());
                let mut token = Self { copy: TokenCopy { setting, file }, original, copied: Vec::new() };
                // Other credentials may come first, and then it does not matter.
                if let Err(error) = token.refresh() {
                    tracing::warn!("cannot read the token {}: {error}", token.original);
                }
                tokens.push(token);
            }
        }
        Ok(tokens)
    }

    /// Keeps the copy current, for as long as the process lives.
    pub fn follow(mut self) {
        loop {
            thread::sleep(REFRESH);
            // While the file is being replaced, the old token serves.
            _ = self.refresh();
        }
    }

    fn refresh(&mut self) -> io::Result<()> {
        let current = fs::read(&self.original)?;
        if current != self.copied {
            self.copy.file.write_all_at(&current, 0)?;
            self.copy.file.set_len(current.len() as u64)?;
            self.copied = current;
        }
        Ok(())
    }
}
