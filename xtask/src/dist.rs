//! `cargo xtask dist`.

use std::collections::BTreeSet;
use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use overhear_machine::{CommandExt, project_dir};

use crate::packages;
use crate::test::cargo;

const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

/// Make a .deb, a tarball and the build folder of the image, for this machine's architecture
#[derive(clap::Args)]
pub struct Args {
    /// Pack this binary [default: make a release build]
    #[arg(long, value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Where they go [default: target/dist]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn main(args: Args) -> Result<()> {
    packages::install(packages::BUILD.into_iter().chain(["binutils", "ca-certificates", "dpkg-dev"]))?;
    let target = env::current_exe()?.ancestors().nth(2).context("xtask is in target/PROFILE")?.to_owned();
    if args.binary.is_none() {
        cargo("build").args(["--release", "--locked", "--package", "overhear"]).run()?;
    }
    let binary = path::absolute(args.binary.unwrap_or_else(|| target.join("release/overhear")))?;
    let out = path::absolute(args.out.unwrap_or_else(|| target.join("dist")))?;
    let version = Command::new(&binary).arg("--version").read()?;
    let version = version.trim().strip_prefix("overhear ").context("the binary is not overhear")?;

    fs::create_dir_all(&out)?;
    let work = tempfile::tempdir_in(&out)?;
    let root = work.path().join("root");
    stage(&binary, &root)?;
    for made in [tarball(&root, version, &out)?, image(&root, &out)?, deb(&root, version, &out)?] {
        println!("{}", made.display());
    }
    Ok(())
}

/// Lays the files out as they are installed.
fn stage(binary: &Path, root: &Path) -> Result<()> {
    copy(binary, &root.join("usr/bin/overhear"))?;
    Command::new("strip").arg(root.join("usr/bin/overhear")).run()?;
    Command::new(binary).arg("generate").arg(root.join("usr/share")).run()?;
    Command::new("gzip").args(["-9nr"]).arg(root.join("usr/share/man")).run()?;
    for (from, to) in [
        ("deploy/overhear.service", "usr/lib/systemd/system/overhear.service"),
        ("deploy/overhear.toml", "etc/overhear/overhear.toml"),
        ("deploy/alerts.yaml", "usr/share/overhear/alerts.yaml"),
        ("deploy/dashboard.json", "usr/share/overhear/dashboard.json"),
        ("LICENSE-APACHE", "usr/share/doc/overhear/LICENSE-APACHE"),
        ("LICENSE-MIT", "usr/share/doc/overhear/LICENSE-MIT"),
        ("ebpf/LICENSE-GPL", "usr/share/doc/overhear/LICENSE-GPL"),
        ("agent/genai/src/prices/LICENSE-genai-prices", "usr/share/doc/overhear/LICENSE-genai-prices"),
    ] {
        copy(&project_dir().join(from), &root.join(to))?;
    }
    // Whatever the umask is.
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(root).run()
}

/// It unpacks into a prefix such as /usr/local.
fn tarball(root: &Path, version: &str, out: &Path) -> Result<PathBuf> {
    let name = format!("overhear-{version}-{}-linux", env::consts::ARCH);
    let file = out.join(format!("{name}.tar.gz"));
    Command::new("tar")
        .args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name", "-czf"])
        .arg(&file)
        .arg(format!("--transform=s,^usr,{name},;s,^etc,{name}/share,"))
        .args(["usr", "etc/overhear/overhear.toml"])
        .current_dir(root)
        .run()?;
    Ok(file)
}

/// The image has no shell or package manager: only the binary, what it loads, and their licences.
fn image(root: &Path, out: &Path) -> Result<PathBuf> {
    let folder = out.join("image");
    if folder.join("Containerfile").exists() {
        fs::remove_dir_all(&folder)?;
    }
    copy(&project_dir().join("deploy/Containerfile"), &folder.join("Containerfile"))?;
    let linked = Command::new("ldd").arg(root.join("usr/bin/overhear")).read()?;
    let libraries: Vec<_> = linked.split_whitespace().filter(|word| word.starts_with('/')).collect();
    let mut files: BTreeSet<_> = libraries.iter().chain([&CERTIFICATES]).map(PathBuf::from).collect();
    for library in libraries {
        // dpkg knows some files by /lib and some by /usr/lib.
        let owners = Command::new("dpkg-query").args(["--search", &format!("*{library}")]).read()?;
        let package = owners.lines().rev().find_map(|line| line.split(':').next()).unwrap_or_default();
        files.insert(format!("/usr/share/doc/{package}/copyright").into());
    }
    for file in &files {
        copy(file, &folder.join("root").join(file.strip_prefix("/")?))?;
    }
    Command::new("cp")
        .args(["-R", "--parents", "usr/bin", "usr/share/doc"])
        .arg(folder.join("root"))
        .current_dir(root)
        .run()?;
    Ok(folder)
}

fn deb(root: &Path, version: &str, out: &Path) -> Result<PathBuf> {
    // dpkg-shlibdeps runs only in a source package's folder.
    let source = root.with_file_name("source");
    fs::create_dir_all(source.join("debian"))?;
    fs::write(source.join("debian/control"), "")?;
    let depends = Command::new("dpkg-shlibdeps")
        .arg("-O")
        .arg(root.join("usr/bin/overhear"))
        .current_dir(source)
        .read()?;
    let architecture = Command::new("dpkg").arg("--print-architecture").read()?;

    let (templates, control) = (project_dir().join("deploy/debian"), root.join("DEBIAN"));
    for (name, mode) in
        [("control", 0o644), ("conffiles", 0o644), ("postinst", 0o755), ("prerm", 0o755), ("postrm", 0o755)]
    {
        copy(&templates.join(name), &control.join(name))?;
        fs::set_permissions(control.join(name), Permissions::from_mode(mode))?;
    }
    fs::set_permissions(&control, Permissions::from_mode(0o755))?;
    let filled = fs::read_to_string(templates.join("control"))?
        .replace("${version}", version)
        .replace("${architecture}", architecture.trim())
        .replace("${depends}", depends.trim().trim_start_matches("shlibs:Depends="));
    fs::write(control.join("control"), filled)?;
    let file = out.join(format!("overhear_{version}_{}.deb", architecture.trim()));
    Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).args([root, &file]).read()?;
    Ok(file)
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a file is in a folder")?)?;
    fs::copy(from, to).map(drop).with_context(|| format!("cannot copy {}", from.display()))
}
