//! Turns the scope's cgroups, containers and rules into the kernel's table of cgroup ids.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use aya::maps::{self, MapData};
use overhear_ebpf_common::{Cgroup, Config};

use crate::settings::{CgroupRule, Scope};
use crate::{Error, inspect, mounts};

pub type Table = maps::HashMap<MapData, Cgroup, u32>;

pub struct Cgroups {
    /// Each hierarchy's root, with its `Config` flag.
    roots: Vec<(PathBuf, u32)>,
    /// By path, so that one which is made anew, as when its service restarts, stays in scope.
    folders: Vec<PathBuf>,
    containers: Vec<String>,
    rules: Vec<CgroupRule>,
    all: bool,
    written: HashMap<Cgroup, bool>,
}

#[derive(Default)]
struct Walk {
    verdicts: HashMap<Cgroup, bool>,
    /// The cgroups that have or inherit a verdict.
    decided: Vec<(PathBuf, bool)>,
}

impl Cgroups {
    pub fn new(scope: &Scope) -> Result<Self, Error> {
        let hierarchies =
            [(mounts::cgroup2(), Config::CGROUP_V2), (mounts::cgroup1("pids"), Config::CGROUP_V1)];
        let roots = hierarchies.into_iter().filter(|_| scope.has_cgroups());
        let roots: Vec<_> = roots.filter_map(|(root, flag)| Some((root?, flag))).collect();
        let mut folders = Vec::new();
        for given in &scope.cgroups {
            let found = resolve(given, &roots);
            if found.is_empty() {
                return Err(Error::NoCgroup(given.clone()));
            }
            folders.extend(found);
        }
        let (containers, all) = (scope.containers.clone(), scope.all);
        let mut cgroups =
            Self { roots, folders, containers, rules: Vec::new(), all, written: HashMap::new() };
        cgroups.set_rules(scope.rules.clone().unwrap_or_default());
        Ok(cgroups)
    }

    /// For `Config`.
    pub fn flags(&self) -> u32 {
        self.roots.iter().fold(if self.all { Config::ALL } else { 0 }, |flags, (_, flag)| flags | flag)
    }

    pub fn set_rules(&mut self, rules: Vec<CgroupRule>) {
        let containers = self.containers.iter().map(|id| CgroupRule { fragment: id.clone(), allow: true });
        self.rules = containers.chain(rules).collect();
        self.rules.iter_mut().for_each(|rule| rule.fragment = rule.fragment.replace('_', "-"));
    }

    /// Updates the table. Returns the processes that it covers, or `None` if nothing changed.
    pub fn refresh(&mut self, table: &mut Table, force: bool) -> Result<Option<HashSet<u32>>, Error> {
        let mut walk = Walk::default();
        for (root, hierarchy) in &self.roots {
            self.walk(root, *hierarchy, None, &mut walk);
        }
        if walk.verdicts == self.written && !force {
            return Ok(None);
        }
        // Denials go first, so that nothing is in scope for a moment.
        let mut changes: Vec<_> =
            walk.verdicts.iter().filter(|(key, new)| self.written.get(key) != Some(new)).collect();
        changes.sort_by_key(|(_, allow)| **allow);
        for (key, allow) in changes {
            table.insert(key, u32::from(*allow), 0).map_err(Error::refused("add a cgroup to the scope"))?;
        }
        for key in self.written.keys().filter(|key| !walk.verdicts.contains_key(key)) {
            let _ = table.remove(key);
        }
        self.written = walk.verdicts;
        let mut covered: HashSet<u32> = if self.all { inspect::pids().collect() } else { HashSet::new() };
        // The first hierarchy has the last word, as in the kernel.
        for (folder, allow) in walk.decided.iter().rev() {
            for pid in fs::read_to_string(folder.join("cgroup.procs"))
                .unwrap_or_default()
                .lines()
                .flat_map(str::parse)
            {
                if *allow && pid != 0 {
                    covered.insert(pid)
                } else {
                    covered.remove(&pid)
                };
            }
        }
        Ok(Some(covered))
    }

    fn walk(&self, folder: &Path, hierarchy: u32, inherited: Option<bool>, walk: &mut Walk) {
        let own = self.verdict(folder);
        if let (Some(allow), Ok(facts)) = (own, fs::metadata(folder)) {
            walk.verdicts.insert(Cgroup { id: facts.ino(), hierarchy: hierarchy.into() }, allow);
        }
        let verdict = own.or(inherited);
        walk.decided.extend(verdict.map(|allow| (folder.to_owned(), allow)));
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let matters = verdict.is_some()
                || !self.rules.is_empty()
                || self.folders.iter().any(|f| f.starts_with(&path));
            if matters && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                self.walk(&path, hierarchy, verdict, walk);
            }
        }
    }

    fn verdict(&self, folder: &Path) -> Option<bool> {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().replace('_', "-");
        let rule = self
            .rules
            .iter()
            .filter(|rule| name.contains(&rule.fragment))
            .max_by_key(|rule| rule.fragment.len());
        rule.map(|rule| rule.allow)
            .or_else(|| self.folders.iter().any(|named| named == folder).then_some(true))
    }
}

/// The folders that a `--cgroup` stands for.
fn resolve(given: &Path, roots: &[(PathBuf, u32)]) -> Vec<PathBuf> {
    let is_ours =
        |folder: &PathBuf| folder.is_dir() && roots.iter().any(|(root, _)| folder.starts_with(root));
    if let Some(folder) = fs::canonicalize(given).ok().filter(is_ours) {
        return vec![folder];
    }
    let relative = given.strip_prefix("/").unwrap_or(given);
    let folders = roots.iter().filter_map(|(root, _)| fs::canonicalize(root.join(relative)).ok());
    folders.filter(|folder| is_ours(folder) && !given.as_os_str().is_empty()).collect()
}
