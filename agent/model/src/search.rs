//! A search in a vector store, whatever the store.

use std::hash::{DefaultHasher, Hasher};

use crate::call::Server;
use crate::content::Text;
use crate::leaf::{Leaf, LeafKind, names};

/// What a retrieval span says.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Search {
    /// Its `db.system.name`.
    pub system: &'static str,
    /// The collection, index or table.
    pub data_source: Option<String>,
    pub top_k: Option<u64>,
    /// How many came back.
    pub documents: Option<u64>,
    /// Only with content capture on.
    pub content: Option<Box<SearchContent>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SearchContent {
    pub query: Option<Text>,
    pub documents: Vec<Document>,
    /// Some of it was left out or shortened.
    pub cut: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Document {
    pub id: Option<Text>,
    /// As the store gives it: a similarity or a distance.
    pub score: Option<f64>,
    pub text: Option<Text>,
}

/// Stands for a vector, however it was encoded. Equal for an embedding and for the search that uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct VectorPrint(pub u64);

impl Search {
    pub fn leaf(&self, server: Option<&Server>) -> Leaf {
        const OPERATION: &str = "retrieval";
        let name = self.data_source.as_ref().map(|source| format!("{OPERATION} {source}"));
        let mut leaf = Leaf::new(LeafKind::Retrieval, name.as_deref().unwrap_or(OPERATION));
        leaf.stands_alone = true;
        leaf.content = self.content.clone();
        leaf.set(names::OPERATION, Some(OPERATION));
        leaf.set(names::DB_SYSTEM, Some(self.system));
        leaf.set(names::DATA_SOURCE, self.data_source.as_deref());
        // The conventions make it a double.
        leaf.set(names::TOP_K, self.top_k.map(|top_k| top_k as f64));
        leaf.set(names::DOCUMENTS, self.documents);
        leaf.set(names::SERVER_ADDRESS, server.map(|server| &*server.address));
        leaf.set(names::SERVER_PORT, server.and_then(|server| server.port));
        leaf
    }
}

impl VectorPrint {
    /// A print takes no more components than this, so it also fits a vector that a client has shortened.
    pub const COMPONENTS: usize = 8;

    /// `None` for a vector whose start is so plain that unrelated ones may share it.
    ///
    /// Parse decimal text as `f64` and then narrow it, as clients do.
    pub fn new(components: impl IntoIterator<Item = f32>) -> Option<Self> {
        let mut hasher = DefaultHasher::new();
        let mut fractions = 0;
        for component in components.into_iter().take(Self::COMPONENTS) {
            // Adding zero makes the two zeros one.
            hasher.write_u32((component + 0.0).to_bits());
            fractions += usize::from(component.fract() != 0.0);
        }
        (fractions >= 2).then(|| Self(hasher.finish()))
    }

    /// For components that are packed as little-endian `f32`.
    pub fn of_bytes(bytes: &[u8]) -> Option<Self> {
        Self::new(bytes.as_chunks().0.iter().map(|&component| f32::from_le_bytes(component)))
    }
}
