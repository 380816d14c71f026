//! The names of data sources that searches know only by id, as earlier responses gave them.

use foldhash::HashMap;
use overhear_model::memory::{HeapSize, hash_entry};
use overhear_model::process::Process;

use crate::route::Service;

/// When it is full, the names that have not been used since it was last full are forgotten.
pub struct Catalog {
    recent: HashMap<Key, String>,
    older: HashMap<Key, String>,
    recent_bytes: usize,
    max_bytes: usize,
}

#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    system: &'static str,
    /// What one pod or container is told must not name, or show in, the spans of another.
    tenant: Option<String>,
    id: String,
}

impl Key {
    pub fn new(service: &Service, process: &Process, id: String) -> Self {
        let tenant = process.pod_uid.clone().or_else(|| process.container_id.clone());
        Self { system: service.system, tenant, id }
    }
}

impl Catalog {
    pub fn new(max_bytes: usize) -> Self {
        Self { recent: HashMap::default(), older: HashMap::default(), recent_bytes: 0, max_bytes }
    }

    pub fn learn(&mut self, key: Key, name: String) {
        if self.recent.get(&key) == Some(&name) {
            return;
        }
        let bytes =
            hash_entry::<Key, String>() + key.tenant.heap_size() + key.id.heap_size() + name.heap_size();
        if self.recent_bytes + bytes > self.max_bytes / 2 {
            self.older = std::mem::take(&mut self.recent);
            self.recent_bytes = 0;
        }
        self.recent_bytes += bytes;
        self.recent.insert(key, name);
    }

    /// The name of a data source, or else its id.
    pub fn name(&mut self, key: Key) -> String {
        if let Some(name) = self.recent.get(&key) {
            return name.clone();
        }
        let Some(name) = self.older.remove(&key) else { return key.id };
        self.learn(key, name.clone());
        name
    }
}
