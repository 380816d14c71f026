//! The files whose code a program starts with, found without running it or its loader.

use std::collections::BTreeSet;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use object::read::elf::{Dyn, ElfFile64};
use object::{Endianness, ReadCache, elf};

/// The program, or a script's interpreter, and then the libraries that it links.
pub fn files(program: &Path) -> Result<Vec<PathBuf>> {
    let mut files = vec![binary(program, MAX_INTERPRETERS)?];
    let mut next = 0;
    while let Some(file) = files.get(next).filter(|_| next < MAX_LIBRARIES) {
        for library in libraries(file).unwrap_or_default() {
            if !files.contains(&library) {
                files.push(library);
            }
        }
        next += 1;
    }
    Ok(files)
}

/// The same for each program that a command line seems to name, as in `timeout 60 node agent.js`.
pub fn named_in(command: &[OsString]) -> Vec<PathBuf> {
    let words = command.iter().flat_map(|word| word.as_bytes().split(u8::is_ascii_whitespace));
    let words = command.first().map(OsString::as_os_str).into_iter().chain(words.map(OsStr::from_bytes));
    let programs: BTreeSet<_> =
        words.take(MAX_WORDS).flat_map(|word| binary(Path::new(word), MAX_INTERPRETERS)).collect();
    programs.iter().flat_map(|program| files(program)).flatten().collect()
}

const MAX_WORDS: usize = 32;
const MAX_INTERPRETERS: usize = 4;
const MAX_LIBRARIES: usize = 1024;

/// Follows `PATH`, links and `#!` lines to an ELF file.
fn binary(program: &Path, interpreters: usize) -> Result<PathBuf> {
    let is_name = !program.exists() && !program.as_os_str().as_bytes().contains(&b'/');
    let in_path = is_name.then(|| search(env::split_paths(&env::var_os("PATH")?), program)).flatten();
    let path = fs::canonicalize(in_path.as_deref().unwrap_or(program));
    let path = path.with_context(|| format!("cannot find {program:?}"))?;
    ensure!(path.is_file(), "{program:?} is not a file");
    let mut head = Vec::new();
    // Files such as /proc/kmsg have no size, and reading one can block or take its content.
    let read = path
        .metadata()
        .and_then(|facts| File::open(&path)?.take(facts.len().min(256)).read_to_end(&mut head));
    read.with_context(|| format!("cannot read {program:?}"))?;
    if head.starts_with(&elf::ELFMAG) {
        return Ok(path);
    }
    let head = String::from_utf8_lossy(&head);
    let line = head.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
    let is_program = |word: &&str| !word.ends_with("/env") && !word.starts_with('-') && !word.contains('=');
    match line.split_whitespace().find(is_program) {
        Some(interpreter) if interpreters > 0 => binary(Path::new(interpreter), interpreters - 1),
        _ => bail!("{program:?} is neither an ELF program nor a script that names one"),
    }
}

/// Those that `path` names and that are where the loader looks.
fn libraries(path: &Path) -> Option<Vec<PathBuf>> {
    let data = ReadCache::new(File::open(path).ok()?);
    let file = ElfFile64::<Endianness, _>::parse(&data).ok()?;
    let (endian, sections) = (file.endian(), file.elf_section_table());
    let (entries, names) = sections.dynamic(endian, &data).ok()??;
    let names = sections.strings(endian, &data, names).ok()?;
    let values = |tag| {
        let tagged = entries.iter().filter(move |entry| entry.d_tag(endian) == tag);
        tagged.filter_map(|entry| entry.string(endian, names).ok())
    };

    let origin = path.parent()?.to_str()?;
    let own = values(elf::DT_RUNPATH).chain(values(elf::DT_RPATH)).map(String::from_utf8_lossy);
    let mut lists: Vec<_> =
        own.map(|list| list.replace("${ORIGIN}", origin).replace("$ORIGIN", origin)).collect();
    lists.extend(env::var("LD_LIBRARY_PATH"));
    let triple = format!("{}-linux-gnu", env::consts::ARCH);
    lists.push(format!("/usr/local/lib:/usr/lib/{triple}:/lib/{triple}:/usr/lib64:/lib64:/usr/lib:/lib"));
    let find = |name| search(lists.iter().flat_map(env::split_paths), Path::new(OsStr::from_bytes(name)));
    Some(values(elf::DT_NEEDED).filter_map(find).filter_map(|path| fs::canonicalize(path).ok()).collect())
}

fn search(folders: impl Iterator<Item = PathBuf>, name: &Path) -> Option<PathBuf> {
    folders.map(|folder| folder.join(name)).find(|path| path.is_file())
}
