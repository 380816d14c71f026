//! What `wire` yields for the client's end of a database's connection.
//!
//! Nothing that holds a statement or a value implements `Debug`, so none can reach a log.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::Arc;

use crate::chunk::Connection;
use crate::http::Ending;
use crate::time::Time;

/// Never reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueryId(pub u64);

/// A query's events are one `Start`, any `Row`s, and one `Finish`.
#[derive(Clone, Copy)]
pub struct QueryEvent<'a> {
    pub query: QueryId,
    /// For `Start`, of the request's first byte. For `Finish`, of the answer's last, which may be long past.
    pub time: Time,
    pub kind: QueryEventKind<'a>,
}

#[derive(Clone, Copy)]
pub enum QueryEventKind<'a> {
    Start(&'a Query<'a>),
    /// It belongs to the query only if the outcome is `Answered`.
    Row(&'a [Field<'a>]),
    Finish(&'a Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum System {
    Postgres,
    /// Also MariaDB.
    Mysql,
    /// Also Valkey and others that speak its protocol.
    Redis,
}

impl System {
    /// Its `db.system.name`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Postgres => "postgresql",
            Self::Mysql => "mysql",
            Self::Redis => "redis",
        }
    }
}

pub struct Query<'a> {
    pub connection: &'a Arc<Connection>,
    pub system: System,
    pub server: Option<SocketAddr>,
    /// The statement's first keyword or the command's name, from a closed list.
    pub operation: Option<&'static str>,
    /// The SQL, or its start. Empty for Redis, and for a statement that was prepared unseen.
    pub statement: &'a [u8],
    /// Redis's are the command's arguments, unless they may hold a password. MySQL's are only those that are text.
    pub parameters: &'a [Parameter<'a>],
    /// The sink sets this to get PostgreSQL's rows, and to have the connection copied outside agents too.
    pub is_search: Cell<bool>,
}

/// A value, or its start. Null is empty.
#[derive(Clone, Copy)]
pub struct Parameter<'a> {
    /// It is in PostgreSQL's binary format.
    pub binary: bool,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Field<'a> {
    pub column: &'a [u8],
    pub value: FieldValue<'a>,
}

#[derive(Clone, Copy)]
pub enum FieldValue<'a> {
    Text(&'a [u8]),
    Integer(i64),
    Number(f64),
    Uuid(u128),
    /// Null, or of another type.
    Other,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Answered(Answer),
    /// The connection or its observation ended first.
    Cut(Ending),
    /// Its answer was lost, or could not be told from another's.
    Unpaired,
    /// It was empty, or the server passed over it after an error.
    NotRun,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// Only for a statement that returns rows, and did not fail.
    pub rows: Option<u64>,
    /// A SQLSTATE, MySQL's error number, or Redis's prefix from a closed list.
    pub error: Option<String>,
    /// As PostgreSQL names what it did, from the same closed list.
    pub operation: Option<&'static str>,
}
