//! Pinned Python, Node and conda environments, made on first use.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{CommandExt, cached, project_dir};

/// A virtual environment with the packages of `tests/environments/NAME.txt`.
pub struct Python {
    pub dir: PathBuf,
}

/// A `node_modules` with the packages of `tests/environments/NAME.json`, which is a `package.json`.
pub struct Node {
    pub dir: PathBuf,
}

/// The prefix of an environment with these conda-forge packages, such as `etcd=3.6`. Needs micromamba.
pub fn conda(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let dir = cached(&format!("conda-{name}"), packages, |dir| {
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
            .arg(dir.join("prefix"))
            .args(packages)
            .read()
            .map(drop)
    })?;
    Ok(dir.join("prefix"))
}

/// The `go` program, with `gofmt` beside it.
pub fn go() -> Result<PathBuf> {
    Ok(conda("go", &["go-nocgo=1.26.3"])?.join("bin/go"))
}

/// The `bun` program.
pub fn bun() -> Result<PathBuf> {
    Ok(Node::named("bun")?.dir.join("node_modules/@oven/bun-linux-x64/bin/bun"))
}

impl Python {
    pub fn named(name: &str) -> Result<Self> {
        let requirements = recipe_file(name, "txt");
        let dir = cached(&format!("python-{name}"), fs::read(&requirements)?, |dir| {
            Command::new("python3").args(["-m", "venv"]).arg(dir).read()?;
            Command::new(dir.join("bin/pip"))
                .args(["install", "--quiet", "--disable-pip-version-check", "--requirement"])
                .arg(&requirements)
                .read()
                .map(drop)
        })?;
        Ok(Self { dir })
    }

    /// A program of the environment, such as `python` or `ruff`.
    pub fn bin(&self, program: &str) -> PathBuf {
        self.dir.join("bin").join(program)
    }

    /// Runs a script, given by its path from the root of the checkout.
    pub fn script(&self, path: impl AsRef<Path>) -> Command {
        let mut command = Command::new(self.bin("python"));
        command.arg("-B").arg(project_dir().join(path));
        command
    }
}

impl Node {
    pub fn named(name: &str) -> Result<Self> {
        let manifest = fs::read(recipe_file(name, "json"))?;
        let dir = cached(&format!("node-{name}"), &manifest, |dir| {
            fs::write(dir.join("package.json"), &manifest)?;
            Command::new("npm").args(["install", "--no-audit", "--no-fund"]).current_dir(dir).read().map(drop)
        })?;
        Ok(Self { dir })
    }

    /// A program of one of the packages.
    pub fn bin(&self, program: &str) -> PathBuf {
        self.dir.join("node_modules/.bin").join(program)
    }

    /// Runs a one-file script, given by its path from the root of the checkout.
    pub fn script(&self, path: impl AsRef<Path>) -> Result<Command> {
        // ES modules look for packages only in the folders above them, so a copy runs.
        let path = project_dir().join(path);
        let name = path.file_name().unwrap_or_default();
        let source = fs::read(&path)?;
        let dir = cached("node-script", (&self.dir, name, &source), |dir| {
            std::os::unix::fs::symlink(self.dir.join("node_modules"), dir.join("node_modules"))?;
            Ok(fs::write(dir.join(name), &source)?)
        })?;
        let mut command = Command::new("node");
        command.arg(dir.join(name));
        Ok(command)
    }
}

fn recipe_file(name: &str, extension: &str) -> PathBuf {
    project_dir().join(format!("tests/environments/{name}.{extension}"))
}
