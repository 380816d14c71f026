//! The span of a call to a memory service, by OpenTelemetry's GenAI conventions.

use overhear_model::call::Server;
use overhear_model::leaf::{Leaf, LeafKind, names};
use overhear_model::search::Search;

const STORE: &str = "gen_ai.memory.store.id";
const RECORD: &str = "gen_ai.memory.record.id";
const RECORD_COUNT: &str = "gen_ai.memory.record.count";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Search,
    Create,
    Update,
    /// The service decides whether to create records or to update them.
    Upsert,
    Delete,
    CreateStore,
    DeleteStore,
}

impl Operation {
    fn as_str(self) -> &'static str {
        match self {
            Self::Search => "search_memory",
            Self::Create => "create_memory",
            Self::Update => "update_memory",
            Self::Upsert => "upsert_memory",
            Self::Delete => "delete_memory",
            Self::CreateStore => "create_memory_store",
            Self::DeleteStore => "delete_memory_store",
        }
    }

    /// In `search`, the data source is the store, and the documents are the records that were found or written.
    pub fn leaf(self, search: &Search, record: Option<&str>, server: Option<&Server>) -> Leaf {
        let mut leaf = Leaf::new(LeafKind::Memory, self.as_str());
        leaf.stands_alone = true;
        leaf.content = search.content.clone();
        leaf.set(names::OPERATION, Some(self.as_str()));
        leaf.set(STORE, search.data_source.as_deref());
        leaf.set(RECORD, record);
        leaf.set(RECORD_COUNT, search.documents);
        leaf.set(names::TOP_K, search.top_k.map(|top_k| top_k as f64));
        leaf.set(names::SERVER_ADDRESS, server.map(|server| &*server.address));
        leaf.set(names::SERVER_PORT, server.and_then(|server| server.port));
        leaf
    }
}
