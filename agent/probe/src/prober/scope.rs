//! Finds the processes that the scope covers. The kernel admits those that start later, but for `--exe`.

use std::collections::HashMap;

use glob::{MatchOptions, Pattern};
use overhear_ebpf_common::{Config, Member};

use super::cgroups::{self, Cgroups};
use super::members::Members;
use super::probing::Target;
use crate::settings::{CgroupRule, Scope};
use crate::{Error, inspect};

pub struct Finder {
    cgroups: Cgroups,
    executables: Vec<Pattern>,
}

/// The processes that were taken into the scope, and out of it.
#[derive(Default)]
pub struct Changes {
    pub admitted: Vec<Target>,
    pub expelled: Vec<Target>,
}

impl Finder {
    pub fn new(scope: &Scope) -> Result<Self, Error> {
        if let Some(pid) = scope.pids.iter().find(|pid| crate::sys::pidfd(**pid).is_err()) {
            return Err(Error::NoProcess(*pid));
        }
        let pattern = |text: &String| Pattern::new(text).map_err(|error| Error::Pattern(text.clone(), error));
        let executables = scope.executables.iter().map(pattern).collect::<Result<_, _>>()?;
        Ok(Self { cgroups: Cgroups::new(scope)?, executables })
    }

    /// For `Config`.
    pub fn flags(&self) -> u32 {
        self.cgroups.flags() | if self.executables.is_empty() { 0 } else { Config::ALL_EXECS }
    }

    /// Gives the kernel the cgroups' verdicts, and admits nobody yet.
    pub fn write_rules(&mut self, table: &mut cgroups::Table) -> Result<(), Error> {
        self.cgroups.refresh(table, false).map(drop)
    }

    pub fn set_rules(&mut self, rules: Vec<CgroupRule>) {
        self.cgroups.set_rules(rules);
    }

    /// Admits the running processes that pids and executables name.
    pub fn admit_named(&self, scope: &Scope, members: &mut Members) -> Vec<Target> {
        let mut admitted = admit_family(&scope.pids, Member::TREE, members);
        if !self.executables.is_empty() {
            admitted.extend(inspect::pids().filter_map(|pid| self.admit_by_executable(pid, members)));
        }
        admitted
    }

    pub fn admit_by_executable(&self, pid: u32, members: &mut Members) -> Option<Target> {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let path = inspect::executable(pid)?;
        let matches = self.executables.iter().any(|pattern| {
            let name = path.file_name().filter(|_| !pattern.as_str().contains('/'));
            pattern.matches_path_with(name.map_or(&*path, AsRef::as_ref), options)
        });
        matches.then(|| members.admit(pid, Member::EXECUTABLE))?
    }

    /// Brings the members in line with the cgroups. `first` also reports those that the kernel admitted.
    pub fn apply_rules(
        &mut self,
        table: &mut cgroups::Table,
        members: &mut Members,
        first: bool,
    ) -> Result<Changes, Error> {
        // Listed first, so that a process which the kernel admits meanwhile is not taken for a stray.
        let before: HashMap<_, _> = members.all().into_iter().collect();
        let mut changes = Changes::default();
        let Some(covered) = self.cgroups.refresh(table, first)? else { return Ok(changes) };
        for (&pid, member) in &before {
            if member.reason == Member::RULE && !covered.contains(&pid) {
                members.expel(pid);
                changes.expelled.push(Target { pid, id: member.id });
            }
        }
        let new = covered.into_iter().filter(|pid| first || !before.contains_key(pid));
        changes.admitted.extend(new.filter_map(|pid| members.admit(pid, Member::RULE)));
        Ok(changes)
    }
}

/// Admits processes and their descendants.
pub fn admit_family(roots: &[u32], reason: u32, members: &mut Members) -> Vec<Target> {
    let mut admitted = Vec::new();
    let mut generation = roots.to_vec();
    // Each generation is admitted before its children are listed, so no fork slips through.
    while !generation.is_empty() {
        admitted.extend(generation.iter().filter_map(|pid| members.admit(*pid, reason)));
        let is_next = |pid: &u32| inspect::parent(*pid).is_some_and(|parent| generation.contains(&parent));
        generation = inspect::pids().filter(is_next).collect();
    }
    admitted
}
