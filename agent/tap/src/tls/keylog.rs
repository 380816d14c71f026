//! Secrets in the SSLKEYLOGFILE format.

use std::io::{self, BufRead, BufReader, Read};

use hashlink::LruCache;
use hex::FromHex;
use overhear_model::chunk::Direction;

use super::Random;

/// No `Debug`: it holds secrets.
pub struct KeyLog {
    secrets: LruCache<Name, Box<[u8]>>,
    source: Option<Box<dyn BufRead>>,
    /// A last line that its writer may not have finished.
    line: Vec<u8>,
}

/// A connection's client random, and which of its secrets.
type Name = (Random, Label);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    Master,
    Traffic(Direction),
}

impl Default for KeyLog {
    fn default() -> Self {
        Self { secrets: LruCache::new(Self::MAX_SECRETS), source: None, line: Vec::new() }
    }
}

impl KeyLog {
    /// A TLS 1.3 connection has two.
    const MAX_SECRETS: usize = 1 << 18;
    const MAX_LINE: u64 = 1024;

    /// Reads a log as far as it is needed, and so follows one that is still being written.
    pub fn follow(source: impl Read + 'static) -> io::Result<Self> {
        let mut source = BufReader::new(source);
        source.fill_buf()?;
        Ok(Self { source: Some(Box::new(source)), ..Self::default() })
    }

    /// Adds whole lines, and skips those of other kinds.
    pub(crate) fn add(&mut self, lines: &[u8]) {
        for (key, secret) in lines.split(|&byte| byte == b'\n').filter_map(parse) {
            self.secrets.insert(key, secret);
        }
    }

    /// Whether no log was given and none embedded.
    pub(super) fn is_absent(&self) -> bool {
        self.source.is_none() && self.secrets.is_empty()
    }

    pub(super) fn master_secret(&mut self, client_random: Random) -> Option<&[u8]> {
        self.get((client_random, Label::Master))
    }

    pub(super) fn traffic_secret(&mut self, client_random: Random, direction: Direction) -> Option<&[u8]> {
        self.get((client_random, Label::Traffic(direction)))
    }

    fn get(&mut self, key: Name) -> Option<&[u8]> {
        while !self.secrets.contains_key(&key) {
            let source = self.source.as_mut()?;
            let read = source.take(Self::MAX_LINE).read_until(b'\n', &mut self.line);
            read.ok().filter(|&len| len > 0)?;
            if let Some((key, secret)) = parse(&self.line) {
                self.secrets.insert(key, secret);
            }
            if self.line.ends_with(b"\n") || self.line.len() as u64 >= Self::MAX_LINE {
                self.line.clear();
            }
        }
        self.secrets.get(&key).map(AsRef::as_ref)
    }
}

fn parse(line: &[u8]) -> Option<(Name, Box<[u8]>)> {
    let mut words = str::from_utf8(line).ok()?.trim_start_matches('\u{feff}').split_ascii_whitespace();
    let label = match words.next()? {
        "CLIENT_RANDOM" => Label::Master,
        "CLIENT_TRAFFIC_SECRET_0" => Label::Traffic(Direction::Sent),
        "SERVER_TRAFFIC_SECRET_0" => Label::Traffic(Direction::Received),
        _ => return None,
    };
    let random = Random::from_hex(words.next()?).ok()?;
    let secret = hex::decode(words.next()?).ok().filter(|secret| matches!(secret.len(), 32 | 48))?;
    Some(((random, label), secret.into()))
}
