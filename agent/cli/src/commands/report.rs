//! `overhear report`: span files as one self-contained page.

use std::fs::{self, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use overhear_confine::place::{OFlag, Place};
use overhear_view::{Loader, Recording, printable};

use super::show::Input;

/// A report can hold prompts and answers.
const MODE: u32 = 0o600;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The page to write, with mode 0600
    #[arg(short, long, value_name = "OUT.html", visible_alias = "out")]
    output: PathBuf,
}

pub fn main(Args { input, output }: Args) -> Result<ExitCode> {
    let name = printable(&output.to_string_lossy());
    let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    let overwrites =
        identity(&output).is_some_and(|out| input.files.iter().any(|file| identity(file) == Some(out)));
    ensure!(!overwrites, "{name} is also an input: give the report another name");

    let recording = input.load(Loader::with_details())?;
    // Only the names, since a report gets passed on and a path can tell too much.
    let files: Vec<_> =
        input.files.iter().filter_map(|file| Some(file.file_name()?.to_string_lossy())).collect();
    write(&recording, &files.join(", "), &output).with_context(|| format!("cannot write {name}"))?;
    let _ = writeln!(io::stderr(), "Wrote {name}");
    Ok(ExitCode::SUCCESS)
}

fn write(recording: &Recording, title: &str, path: &Path) -> io::Result<()> {
    let file = Place::find(path)?.open(OFlag::O_WRONLY | OFlag::O_CREAT, MODE)?;
    // An older file keeps its mode otherwise. A device, such as /dev/stdout, must keep it.
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(MODE))?;
        file.set_len(0)?;
    }
    let mut out = BufWriter::with_capacity(1 << 16, file);
    recording.write_page(title, &mut out)?;
    out.flush()
}
