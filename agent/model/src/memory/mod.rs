//! How much memory a value takes, and budgets to count it against.
//!
//! Each stage makes one [`Budget`] from its share of `--max-memory`. Whatever it keeps holds a [`Charge`] for
//! its [`HeapSize`], which is given back when it is dropped.

mod budget;
mod size;

pub use self::budget::{Budget, Buffer, Charge};
pub use self::size::{HeapSize, allocation, hash_entry, tree_entry};
