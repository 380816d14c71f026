//! One memory budget for all connections. What is charged to it is given back on drop.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use overhear_model::http::Incomplete;

/// Charges above this can't use the budget's last quarter, so a few can't starve the many.
const LARGE: usize = 16 << 10;

#[derive(Clone)]
pub struct Budget(Arc<Account>);

struct Account {
    used: AtomicUsize,
    limit: usize,
}

/// A share of the budget.
#[derive(Default)]
pub struct Charge {
    budget: Option<Budget>,
    bytes: usize,
}

/// Bytes whose capacity is charged to the budget.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    charge: Charge,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Account { used: AtomicUsize::new(0), limit }))
    }

    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.used().saturating_add(bytes) <= self.0.limit
    }

    /// Whether it is time to trade promptness for space.
    pub fn is_tight(&self) -> bool {
        self.used() > self.0.limit / 4
    }
}

impl Charge {
    /// Changes the share to `bytes`. Shrinking never fails.
    pub fn set(&mut self, bytes: usize, budget: &Budget) -> Result<(), Incomplete> {
        if bytes == self.bytes {
            return Ok(());
        }
        let reserve = if bytes > LARGE { budget.0.limit / 4 } else { 0 };
        if bytes < self.bytes {
            budget.0.used.fetch_sub(self.bytes - bytes, Relaxed);
        } else if budget.has_room((bytes - self.bytes).saturating_add(reserve)) {
            budget.0.used.fetch_add(bytes - self.bytes, Relaxed);
        } else {
            return Err(Incomplete::MemoryLimit);
        }
        self.budget.get_or_insert_with(|| budget.clone());
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        if let Some(budget) = &self.budget {
            budget.0.used.fetch_sub(self.bytes, Relaxed);
        }
    }
}

impl Buffer {
    pub fn extend(&mut self, bytes: &[u8], budget: &Budget) -> Result<(), Incomplete> {
        let needed = self.bytes.len() + bytes.len();
        if needed > self.bytes.capacity() {
            let capacity = needed.max(self.bytes.capacity() + self.bytes.capacity() / 4).max(128);
            self.charge.set(capacity, budget)?;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// What is buffered followed by `last`, which is not copied if it is all there is.
    pub fn join<'a>(&'a mut self, last: &'a [u8], budget: &Budget) -> Result<&'a [u8], Incomplete> {
        if self.is_empty() {
            return Ok(last);
        }
        self.extend(last, budget)?;
        Ok(self)
    }

    /// Also gives the memory back: most connections are idle most of the time.
    pub fn clear(&mut self) {
        if self.bytes.capacity() > 0 {
            *self = Self::default();
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}
