//! What `wire` yields for a database's connection.

use std::sync::Arc;

use crate::chunk::Connection;
use crate::time::Time;

#[derive(Clone, Copy)]
pub struct QueryEvent<'a> {
    pub connection: &'a Arc<Connection>,
    pub time: Time,
}
