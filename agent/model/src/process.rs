//! Who made a call.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// One program image: an `exec` makes a new one. Never reused; zero if the process is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId(pub u64);

/// A process from its fork to its exit. Unlike its pid alone, this is not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Birth {
    pub pid: u32,
    /// The low bits of its start time, in clock ticks since boot.
    pub tick: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub id: ProcessId,
    pub pid: Option<u32>,
    pub parent_pid: Option<u32>,
    /// The process itself, then its parent and so on, as they stood when it was first seen. Empty if unknown.
    pub lineage: Vec<Birth>,
    /// The executable's file name.
    pub executable: Option<String>,
    pub service: Arc<Service>,
    /// From annotations, labels or flags. A name on the wire comes first.
    pub agent: Agent,
    /// Whether the operator's content limits leave this process out.
    pub content_denied: bool,
    /// Whether it chose its own `service.name`.
    pub self_named: bool,
    /// From its cgroup, so unlike its resource attributes they can be trusted.
    pub pod_uid: Option<String>,
    pub container_id: Option<String>,
    /// It could not be looked up in time, so it may be in a pod or container all the same.
    pub unidentified: bool,
}

impl Process {
    /// One of which only these two numbers are known.
    pub fn unidentified(id: ProcessId, pid: u32) -> Self {
        Self { id, pid: Some(pid), unidentified: true, ..Self::default() }
    }
}

/// An OpenTelemetry resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Service {
    /// Empty if unknown.
    pub name: String,
    /// All but `service.name`, sorted by key, each key once.
    pub attributes: Vec<(String, String)>,
}

impl Service {
    pub fn get(&self, key: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(name, _)| name == key)?;
        Some(value)
    }

    /// Adds or replaces an attribute.
    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        match self.attributes.binary_search_by(|(name, _)| name.as_str().cmp(key)) {
            Ok(at) => self.attributes[at].1 = value.into(),
            Err(at) => self.attributes.insert(at, (key.to_owned(), value.into())),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Agent {
    pub name: Option<String>,
    pub version: Option<String>,
}
