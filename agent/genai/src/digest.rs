//! Keyed hashes of text and of JSON values, whatever their spelling.
//!
//! Bulk text goes through XXH3 with a secret, which is several times faster than BLAKE3 but not
//! cryptographic. So a hash that is exported is sealed with keyed BLAKE3 first.

use overhear_json::{Json, Str, text};
use overhear_model::hash::{Hash, HashKey};
use twox_hash::XxHash3_128;

/// Bounds the recursion, whatever the nesting limit is set to.
const MAX_DEPTH: usize = 128;

pub struct Digest {
    secret: [u8; 192],
    seal: [u8; 32],
}

impl Digest {
    pub fn new(key: HashKey) -> Self {
        let mut secret = [0; 192];
        blake3::Hasher::new_derive_key("overhear genai text").update(&key.0).finalize_xof().fill(&mut secret);
        Self { secret, seal: blake3::derive_key("overhear genai seal", &key.0) }
    }

    pub fn bytes(&self, bytes: &[u8]) -> Hash {
        // This fails only for a secret that is too short.
        Hash(XxHash3_128::oneshot_with_secret(&self.secret, bytes).unwrap_or_default())
    }

    pub fn join(&self, first: Hash, second: Hash) -> Hash {
        self.bytes([first.0.to_le_bytes(), second.0.to_le_bytes()].as_flattened())
    }

    /// Adds to a hash of a sequence, which is `None` while that is empty.
    pub fn extend(&self, sequence: &mut Option<Hash>, next: Hash) {
        *sequence = Some(sequence.map_or(next, |hash| self.join(hash, next)));
    }

    /// Of text with its ends trimmed; `None` if that leaves nothing.
    pub fn text(&self, text: Str<'_>) -> Option<Hash> {
        self.trimmed(&text.normal().0)
    }

    /// The same, of text that is in normal spelling.
    pub fn trimmed(&self, normal: &[u8]) -> Option<Hash> {
        let text = text::trim(normal);
        (!text.is_empty()).then(|| self.bytes(text))
    }

    /// Spacing, escapes, key order and the spelling of numbers don't matter.
    pub fn value(&self, value: Json<'_>) -> Hash {
        self.nested(value, 0)
    }

    /// The same, of a block or tool without its cache marker, which moves from request to request.
    pub fn block(&self, block: Json<'_>) -> Hash {
        if !block.is_object() {
            return self.value(block);
        }
        self.object(block.fields().filter(|(key, _)| *key != b"cache_control"), 0)
    }

    pub fn empty_object(&self) -> Hash {
        self.object(std::iter::empty(), 0)
    }

    pub fn seal(&self, hash: Hash) -> Hash {
        let sealed = blake3::keyed_hash(&self.seal, &hash.0.to_le_bytes());
        Hash(u128::from_le_bytes(sealed.as_bytes().first_chunk().copied().unwrap_or_default()))
    }

    fn nested(&self, value: Json<'_>, depth: usize) -> Hash {
        if value.is_string() {
            self.bytes(&value.str().normal().0)
        } else if value.is_object() && depth < MAX_DEPTH {
            self.object(value.fields(), depth)
        } else if value.is_array() && depth < MAX_DEPTH {
            value.items().fold(Hash(1), |hash, item| self.join(hash, self.nested(item, depth + 1)))
        } else if let Some(integer) = value.i64() {
            self.join(Hash(2), Hash(integer as u128))
        } else if let Some(number) = value.f64() {
            self.join(Hash(3), Hash(number.to_bits().into()))
        } else {
            self.join(Hash(4), self.bytes(value.raw()))
        }
    }

    fn object<'a>(&self, fields: impl Iterator<Item = (&'a [u8], Json<'a>)>, depth: usize) -> Hash {
        Hash(fields.fold(5, |sum: u128, (key, value)| {
            let key = self.bytes(&Str::new(key).normal().0);
            sum.wrapping_add(self.join(key, self.nested(value, depth + 1)).0)
        }))
    }
}
