//! The key schedules and record protection of TLS 1.2 (RFC 5246, 5288, 7905) and 1.3 (RFC 8446).

use overhear_model::chunk::Direction;
use ring::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::{hkdf, hmac};

use super::{APPLICATION_DATA, HEADER, Random};

const TAG: usize = 16;

#[derive(Clone, Copy)]
pub struct Suite {
    pub tls13: bool,
    cipher: &'static aead::Algorithm,
    hash: hkdf::Algorithm,
}

/// One direction's keys.
pub struct Keys {
    suite: Suite,
    key: LessSafeKey,
    iv: [u8; NONCE_LEN],
    /// TLS 1.3's traffic secret after the next key update.
    next_secret: Vec<u8>,
}

impl Suite {
    pub fn new(id: u16) -> Option<Self> {
        let (cipher, hash) = match id {
            0x1301 | 0x009c | 0x009e | 0x00a2 | 0xc02b | 0xc02f => (&aead::AES_128_GCM, hkdf::HKDF_SHA256),
            0x1302 | 0x009d | 0x009f | 0x00a3 | 0xc02c | 0xc030 => (&aead::AES_256_GCM, hkdf::HKDF_SHA384),
            0x1303 | 0xcca8..=0xccae => (&aead::CHACHA20_POLY1305, hkdf::HKDF_SHA256),
            _ => return None,
        };
        Some(Self { tls13: id >> 8 == 0x13, cipher, hash })
    }

    /// How many bytes of the nonce each record carries.
    fn explicit_nonce(self) -> usize {
        if self.tls13 || self.cipher == &aead::CHACHA20_POLY1305 { 0 } else { 8 }
    }
}

impl Keys {
    pub fn tls13(suite: Suite, secret: &[u8]) -> Option<Self> {
        let prk = hkdf::Prk::new_less_safe(suite.hash, secret);
        let expand = |label: &[u8], len: usize| {
            let info: [&[u8]; 4] = [&[0, len as u8, 6 + label.len() as u8], b"tls13 ", label, &[0]];
            let mut output = vec![0; len];
            prk.expand(&info, Len(len)).and_then(|okm| okm.fill(&mut output)).ok().map(|()| output)
        };
        let (key, iv) = (expand(b"key", suite.cipher.key_len())?, expand(b"iv", NONCE_LEN)?);
        Self::new(suite, &key, &iv, expand(b"traffic upd", secret.len())?)
    }

    /// `randoms` are the server's and the client's.
    pub fn tls12(suite: Suite, master: &[u8], randoms: [Random; 2], direction: Direction) -> Option<Self> {
        let (key_len, iv_len) = (suite.cipher.key_len(), NONCE_LEN - suite.explicit_nonce());
        let prf = hmac::Key::new(suite.hash.hmac_algorithm(), master);
        let seed = [b"key expansion", randoms.as_flattened()].concat();
        let (mut block, mut chain) = (Vec::new(), hmac::sign(&prf, &seed));
        while block.len() < 2 * (key_len + iv_len) {
            block.extend_from_slice(hmac::sign(&prf, &[chain.as_ref(), &seed].concat()).as_ref());
            chain = hmac::sign(&prf, chain.as_ref());
        }
        // The client's key, the server's key, the client's IV, the server's IV.
        let (keys, ivs) = block.split_at(2 * key_len);
        let index = direction as usize;
        Self::new(suite, keys.chunks(key_len).nth(index)?, ivs.chunks(iv_len).nth(index)?, Vec::new())
    }

    /// The keys after a key update, which only TLS 1.3 has.
    pub fn updated(&self) -> Option<Self> {
        self.suite.tls13.then(|| Self::tls13(self.suite, &self.next_secret))?
    }

    /// Decrypts a record into `scratch`, and returns how much application data it held.
    pub fn open(&self, sequence: u64, record: &[u8], scratch: &mut Vec<u8>) -> Option<usize> {
        let (header, body) = record.split_first_chunk::<HEADER>()?;
        let (explicit, sealed) = body.split_at_checked(self.suite.explicit_nonce())?;
        let sequence = sequence.to_be_bytes();
        let mut nonce = self.iv;
        for (byte, counter) in nonce[4..].iter_mut().zip(explicit.first_chunk().unwrap_or(&sequence)) {
            *byte ^= counter;
        }
        let nonce = Nonce::assume_unique_for_key(nonce);
        scratch.clear();
        scratch.extend_from_slice(sealed);
        if self.suite.tls13 {
            let plain = self.key.open_in_place(nonce, Aad::from(header), scratch).ok()?;
            // The content is followed by its type, and that by padding.
            let end = plain.iter().rposition(|&byte| byte != 0)?;
            return Some(if plain[end] == APPLICATION_DATA { end } else { 0 });
        }
        let len = u16::try_from(sealed.len().checked_sub(TAG)?).ok()?;
        let aad = [&sequence[..], &header[..3], &len.to_be_bytes()].concat();
        Some(self.key.open_in_place(nonce, Aad::from(aad), scratch).ok()?.len())
    }

    fn new(suite: Suite, key: &[u8], fixed_iv: &[u8], next_secret: Vec<u8>) -> Option<Self> {
        let mut iv = [0; NONCE_LEN];
        iv.get_mut(..fixed_iv.len())?.copy_from_slice(fixed_iv);
        Some(Self { suite, key: LessSafeKey::new(UnboundKey::new(suite.cipher, key).ok()?), iv, next_secret })
    }
}

struct Len(usize);

impl hkdf::KeyType for Len {
    fn len(&self) -> usize {
        self.0
    }
}
