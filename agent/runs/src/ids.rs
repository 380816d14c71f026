//! The ids of what is open. Each is drawn from a counter, so a lower one is older.

use std::hash::Hash;

use overhear_model::call::CallId;

/// What an [`Index`](crate::index::Index) can hold.
pub trait Id: Copy + Ord + Hash {
    const FIRST: Self;
    const LAST: Self;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(u64);

        impl $name {
            /// Moves a counter on, and gives its new value.
            pub fn advance(&mut self) -> Self {
                self.0 += 1;
                *self
            }
        }

        impl Id for $name {
            const FIRST: Self = Self(0);
            const LAST: Self = Self(u64::MAX);
        }
    )+};
}

ids! {
    RunId,
    ToolId,
    /// Of a finished call that [`Sessions`](crate::sessions::Sessions) remembers.
    RecordId,
    RetrievalId,
}

impl Id for CallId {
    const FIRST: Self = Self(0);
    const LAST: Self = Self(u64::MAX);
}
