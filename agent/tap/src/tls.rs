//! Decrypts a TLS 1.2 or 1.3 connection with the secrets of a key log.
//!
//! Only the two hellos are parsed. Which records hold application data, when keys were updated and how
//! many records a gap swallowed is all found by trial: a record opens with one key and number alone.

mod keylog;
mod keys;

use std::net::SocketAddr;

use overhear_model::chunk::Direction;
use overhear_model::memory::allocation;

pub use self::keylog::KeyLog;
use self::keys::{Keys, Suite};
use crate::Warning;
use crate::context::Context;
use crate::packet::be16;

const HEADER: usize = 5;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
const MAX_RECORD: usize = (1 << 14) + 2048;
/// A header, a tag and one byte.
const MIN_RECORD: u64 = 22;
/// More records than a handshake has. When so many in a row do not open, none will.
const MAX_FAILURES: u8 = 32;
/// The most records that a gap may swallow.
const MAX_SLACK: u64 = 2048;
/// Bounds the time that one connection can waste, in bytes decrypted in vain.
const MAX_WASTE: usize = 128 << 20;

type Random = [u8; 32];

#[derive(Default)]
pub struct Tls {
    client_random: Option<Random>,
    server_hello: Option<(Random, u16)>,
    decryptors: [Decryptor; 2],
    /// The start of each direction's next record.
    partial: [Vec<u8>; 2],
    wasted: usize,
}

/// No `Debug`: the bytes hold credentials.
pub enum Plain<'a> {
    Data(&'a [u8]),
    Gap,
}

type Out<'o> = dyn FnMut(Plain<'_>, &mut Context<'_>) + 'o;

/// Opens the records of one direction.
#[derive(Default)]
struct Decryptor {
    keys: Option<Keys>,
    /// The next record's number is between `sequence` and `sequence + slack`.
    sequence: u64,
    slack: u64,
    /// Whether a record has opened.
    confirmed: bool,
    /// Records in a row that did not open.
    failures: u8,
}

impl Tls {
    /// Whether a stream starts with a record.
    pub fn starts(bytes: &[u8]) -> bool {
        bytes.first().is_some_and(|kind| (20..=APPLICATION_DATA).contains(kind))
            && bytes.get(1).is_none_or(|&major| major == 3)
            && bytes.get(2).is_none_or(|&minor| minor <= 4)
    }

    /// Returns whether more can be decrypted.
    pub fn data(
        &mut self,
        direction: Direction,
        mut bytes: &[u8],
        context: &mut Context<'_>,
        out: &mut Out<'_>,
    ) -> bool {
        let mut partial = std::mem::take(&mut self.partial[direction as usize]);
        while !bytes.is_empty() && !self.is_hopeless() {
            let wanted = record_len(&partial).unwrap_or(HEADER) - partial.len();
            let (more, rest) = bytes.split_at(wanted.min(bytes.len()));
            partial.reserve_exact(wanted);
            partial.extend_from_slice(more);
            bytes = rest;
            match record_len(&partial) {
                Some(len) if len == partial.len() => {
                    self.record(direction, &partial, context, out);
                    partial.clear();
                }
                // After a gap, slide on to the next header.
                None if partial.len() == HEADER => drop(partial.remove(0)),
                _ => {}
            }
        }
        if !partial.is_empty() {
            self.partial[direction as usize] = partial;
        }
        !self.is_hopeless()
    }

    pub fn gap(&mut self, direction: Direction, len: u64) {
        self.partial[direction as usize] = Vec::new();
        self.decryptors[direction as usize].widen(len / MIN_RECORD + 2);
    }

    /// Why the connection's records could not be read, if so.
    pub fn failure(&self, server: SocketAddr, log: &KeyLog) -> Option<Warning> {
        let [client, _] = &self.decryptors;
        // In TLS 1.3, a client's first encrypted record is still part of the handshake.
        let handshake = self.server_hello.and_then(|(_, id)| Suite::new(id)).is_some_and(|suite| suite.tls13);
        let unread = client.failures > handshake.into()
            && self.decryptors.iter().all(|decryptor| !decryptor.confirmed);
        if !unread && !self.is_hopeless() {
            return None;
        }
        Some(match (self.client_random, self.server_hello) {
            _ if log.is_absent() => Warning::NoKeyLog(server),
            (None, _) | (_, None) => Warning::NoHandshake(server),
            (_, Some((_, suite))) if Suite::new(suite).is_none() => Warning::CipherSuite { server, suite },
            _ if self
                .decryptors
                .iter()
                .any(|decryptor| decryptor.keys.is_none() && decryptor.failures > 0) =>
            {
                Warning::NoKeys(server)
            }
            _ => Warning::WrongKeys(server),
        })
    }

    /// Beyond its own size.
    pub fn memory(&self) -> usize {
        self.partial.iter().map(|record| allocation(record.capacity())).sum()
    }

    fn is_hopeless(&self) -> bool {
        self.wasted > MAX_WASTE || self.decryptors.iter().any(|decryptor| decryptor.failures >= MAX_FAILURES)
    }

    fn record(&mut self, direction: Direction, record: &[u8], context: &mut Context<'_>, out: &mut Out<'_>) {
        if record.first() != Some(&APPLICATION_DATA) {
            self.hello(direction, record);
            // In TLS 1.2, an encrypted Finished or alert takes a number.
            return self.decryptors[direction as usize].widen(1);
        }
        if self.decryptors[direction as usize].keys.is_none() {
            self.decryptors[direction as usize].keys = self.keys(direction, &mut context.config.keys);
        }
        let decryptor = &mut self.decryptors[direction as usize];
        let mut scratch = Vec::new();
        match decryptor.open(record, &mut scratch, &mut self.wasted) {
            Some(0) => {}
            Some(len) => out(Plain::Data(&scratch[..len]), context),
            None => {
                decryptor.failures += 1;
                decryptor.widen(1);
                if decryptor.confirmed {
                    context.config.health.tcp_bytes_lost.add(record.len() as u64);
                    out(Plain::Gap, context);
                }
            }
        }
    }

    /// Notes a ClientHello or ServerHello. A HelloRetryRequest changes nothing that is needed.
    fn hello(&mut self, direction: Direction, record: &[u8]) -> Option<()> {
        let (&[HANDSHAKE, _, _, _, _, kind, _, _, _, 3, _], rest) = record.split_first_chunk()? else {
            return None;
        };
        let (&random, rest) = rest.split_first_chunk()?;
        match (direction, kind) {
            (Direction::Sent, 1) if self.client_random.is_none() => self.client_random = Some(random),
            (Direction::Received, 2) if self.server_hello.is_none() => {
                let session_id = usize::from(*rest.first()?);
                self.server_hello = Some((random, be16(rest, 1 + session_id)?));
            }
            _ => {}
        }
        Some(())
    }

    fn keys(&self, direction: Direction, log: &mut KeyLog) -> Option<Keys> {
        let (client_random, (server_random, suite)) = (self.client_random?, self.server_hello?);
        let suite = Suite::new(suite)?;
        match suite.tls13 {
            true => Keys::tls13(suite, log.traffic_secret(client_random, direction)?),
            false => Keys::tls12(
                suite,
                log.master_secret(client_random)?,
                [server_random, client_random],
                direction,
            ),
        }
    }
}

impl Decryptor {
    fn widen(&mut self, records: u64) {
        self.slack = self.slack.saturating_add(records).min(MAX_SLACK);
    }

    /// Leaves the record's application data at the start of `scratch`, and returns its length.
    fn open(&mut self, record: &[u8], scratch: &mut Vec<u8>, wasted: &mut usize) -> Option<usize> {
        let keys = self.keys.as_ref()?;
        let mut search = |keys: &Keys, first: u64| {
            (first..=first + self.slack).find_map(|sequence| {
                let len = (*wasted <= MAX_WASTE).then(|| keys.open(sequence, record, scratch)).flatten();
                *wasted += if len.is_none() { record.len() } else { 0 };
                Some((sequence, len?))
            })
        };
        let (sequence, len) = match search(keys, self.sequence) {
            Some(found) => found,
            None => {
                let updated = keys.updated()?;
                let found = search(&updated, 0)?;
                self.keys = Some(updated);
                found
            }
        };
        self.sequence = sequence + 1;
        self.slack = 0;
        self.confirmed = true;
        self.failures = 0;
        *wasted = wasted.saturating_sub(record.len());
        Some(len)
    }
}

/// With its header, if `bytes` start with a whole and plausible one.
fn record_len(bytes: &[u8]) -> Option<usize> {
    let len = usize::from(be16(bytes, 3)?);
    (Tls::starts(bytes) && len <= MAX_RECORD).then_some(HEADER + len)
}
