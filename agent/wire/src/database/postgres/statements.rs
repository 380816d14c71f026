//! A connection's prepared statements, and the portal that was bound last.
//!
//! What finds no room is forgotten. Its executions are still queries, named by their answers.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use overhear_model::memory::{Buffer, Charge, allocation, hash_entry};

use super::fields::{Bind, string};
use crate::context::Context;
use crate::database::Fault;

/// What one connection's named statements may take.
const MAX_SIZE: usize = 1 << 20;

#[derive(Default)]
pub struct Statements {
    by_name: HashMap<Box<[u8]>, Arc<Statement>>,
    size: usize,
    /// The last Bind message, and its statement if that is known.
    bound: Buffer,
    bound_statement: Option<Arc<Statement>>,
}

#[derive(Default)]
pub struct Statement {
    name: Box<[u8]>,
    text: Box<[u8]>,
    /// Its RowDescription message.
    columns: OnceLock<Buffer>,
    charge: Charge,
}

impl Statements {
    /// Reads a Parse message.
    pub fn prepare(&mut self, mut parse: &[u8], cx: &Context) -> Result<Arc<Statement>, Fault> {
        let name = string(&mut parse).ok_or(Fault::Malformed)?;
        let text = string(&mut parse).unwrap_or(parse);
        let size = allocation(size_of::<Statement>())
            + hash_entry::<Box<[u8]>, Arc<Statement>>()
            + 2 * allocation(name.len())
            + allocation(text.len());
        self.forget(name);
        let budget = &cx.shared.database_budget;
        if self.size + size > MAX_SIZE || !budget.has_room(size) {
            self.by_name = HashMap::default();
            self.size = 0;
        }
        let mut charge = Charge::default();
        if charge.set(size, budget).is_err() {
            return Ok(Arc::default());
        }
        let statement =
            Arc::new(Statement { name: name.into(), text: text.into(), columns: OnceLock::new(), charge });
        self.by_name.insert(name.into(), statement.clone());
        self.size += size;
        Ok(statement)
    }

    /// Reads a Bind message.
    pub fn bind(&mut self, bind: &[u8], cx: &Context) -> Result<(), Fault> {
        let mut names = bind;
        let name = string(&mut names).and(string(&mut names)).ok_or(Fault::Malformed)?;
        self.bound_statement = self.by_name.get(name).cloned();
        self.bound.clear();
        // Without room it stays empty, and the portal unknown.
        _ = self.bound.extend(bind, &cx.shared.database_budget);
        Ok(())
    }

    /// The statement that a Describe message names, directly or by its portal.
    pub fn named(&self, describe: &[u8]) -> Result<Option<&Arc<Statement>>, Fault> {
        match describe {
            [b'S', name @ .., 0] => Ok(self.by_name.get(name)),
            [b'P', name @ .., 0] => Ok(self.bound_statement.as_ref().filter(|_| self.is_bound(name))),
            _ => Err(Fault::Malformed),
        }
    }

    /// Reads a Close message.
    pub fn close(&mut self, close: &[u8]) -> Result<(), Fault> {
        match close {
            [b'S', name @ .., 0] => self.forget(name),
            [b'P', .., 0] => {}
            _ => return Err(Fault::Malformed),
        }
        Ok(())
    }

    pub fn portal(&self, name: &[u8]) -> (Option<&Arc<Statement>>, Bind<'_>) {
        if !self.is_bound(name) {
            return (None, Bind::default());
        }
        (self.bound_statement.as_ref(), Bind::read(&self.bound))
    }

    /// Forgets a statement that the server did not prepare, unless its name has gone to another since.
    pub fn remove(&mut self, statement: &Arc<Statement>) {
        if self.by_name.get(&statement.name).is_some_and(|known| Arc::ptr_eq(known, statement)) {
            self.forget(&statement.name);
        }
    }

    fn is_bound(&self, portal: &[u8]) -> bool {
        string(&mut &*self.bound) == Some(portal)
    }

    fn forget(&mut self, name: &[u8]) {
        self.size -= self.by_name.remove(name).map_or(0, |statement| statement.charge.bytes());
    }
}

impl Statement {
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// Empty if unknown.
    pub fn columns(&self) -> &[u8] {
        self.columns.get().map_or(&[], |columns| columns)
    }

    pub fn describe(&self, columns: &[u8], cx: &Context) {
        self.columns.get_or_init(|| {
            let mut buffer = Buffer::default();
            // Without room, its rows are only counted.
            _ = buffer.extend(columns, &cx.shared.database_budget);
            buffer
        });
    }
}
