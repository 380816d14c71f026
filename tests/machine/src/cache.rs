//! Folders that are slow to make, kept between runs and shared between checkouts.

use std::env;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// `$OVERHEAR_TEST_CACHE`, else `~/.cache/overhear`.
pub fn cache_dir() -> PathBuf {
    env::var_os("OVERHEAR_TEST_CACHE")
        .map_or_else(|| env::home_dir().unwrap_or_else(env::temp_dir).join(".cache/overhear"), PathBuf::from)
}

/// The folder for `name` and `recipe`, which `make` fills on first use.
///
/// One process makes it while the others wait. A changed recipe gets a new folder.
pub fn cached(name: &str, recipe: impl Hash, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let id = format!("{name}-{:08x}", hasher.finish() as u32);
    let dir = cache_dir().join(&id);
    let complete = dir.join(".complete");
    // A guest sees the cache read-only, so a finished folder must need no lock.
    if complete.exists() {
        return Ok(dir);
    }
    fs::create_dir_all(cache_dir())?;
    let lock = File::create(cache_dir().join(format!("{id}.lock")))
        .with_context(|| format!("{} is missing and cannot be made here", dir.display()))?;
    lock.lock()?;
    if !complete.exists() {
        eprintln!("Making {}", dir.display());
        if dir.exists() {
            fs::remove_dir_all(&dir)?;
        }
        fs::create_dir(&dir)?;
        make(&dir).with_context(|| format!("making {}", dir.display()))?;
        File::create(complete)?;
    }
    Ok(dir)
}
