//! Protocol Buffers that are read in place, as `Json` is.
//!
//! Decoding into structs would take a hundred times the size of a message that is full of empty fields, and
//! an observed program can send such a one. This allocates nothing.

use std::cell::Cell;

use prost::encoding::{WireType, decode_key, decode_varint};

/// A message. Looking into what is absent gives the field's default, as in proto3.
#[derive(Clone, Copy)]
pub struct Proto<'a> {
    bytes: &'a [u8],
    /// Set once any part of the outermost message turns out to be no protobuf.
    damaged: &'a Cell<bool>,
}

#[derive(Clone, Copy)]
enum Field<'a> {
    Varint(u64),
    Fixed32(&'a [u8]),
    Fixed64,
    Delimited(&'a [u8]),
}

impl<'a> Proto<'a> {
    pub fn new(bytes: &'a [u8], damaged: &'a Cell<bool>) -> Self {
        Self { bytes, damaged }
    }

    pub fn has(self, tag: u32) -> bool {
        self.fields(tag).last().is_some()
    }

    /// Each value of a repeated message, string or bytes.
    pub fn each(self, tag: u32) -> impl Iterator<Item = Self> {
        self.fields(tag).filter_map(move |field| match field {
            Field::Delimited(bytes) => Some(Self { bytes, ..self }),
            _ => None,
        })
    }

    /// A message, string or bytes.
    pub fn get(self, tag: u32) -> Self {
        self.each(tag).last().unwrap_or(Self { bytes: &[], ..self })
    }

    /// The value at a key of a `map<string, _>`, or of a list of pairs with the same layout.
    pub fn entry(self, tag: u32, key: &str) -> Option<Self> {
        Some(self.each(tag).find(|entry| entry.get(1).bytes == key.as_bytes())?.get(2))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    pub fn str(self) -> &'a str {
        str::from_utf8(self.bytes).inspect_err(|_| self.damaged.set(true)).unwrap_or_default()
    }

    /// An integer, enum or flag. `None` if it is left out, as zero mostly is.
    pub fn integer(self, tag: u32) -> Option<u64> {
        self.fields(tag)
            .filter_map(|field| if let Field::Varint(number) = field { Some(number) } else { None })
            .last()
    }

    /// A repeated integer, packed or not.
    pub fn integers(self, tag: u32) -> impl Iterator<Item = u64> {
        self.fields(tag).flat_map(move |field| {
            let single = if let Field::Varint(number) = field { Some(number) } else { None };
            let mut packed = if let Field::Delimited(bytes) = field { bytes } else { &[] };
            single.into_iter().chain(std::iter::from_fn(move || {
                packed.first()?;
                decode_varint(&mut packed).inspect_err(|_| self.damaged.set(true)).ok()
            }))
        })
    }

    pub fn float(self, tag: u32) -> f32 {
        self.floats(tag).last().unwrap_or_default()
    }

    /// A repeated float, packed or not.
    pub fn floats(self, tag: u32) -> impl Iterator<Item = f32> {
        self.fields(tag).flat_map(|field| {
            let bytes = if let Field::Fixed32(bytes) | Field::Delimited(bytes) = field { bytes } else { &[] };
            bytes.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float))
        })
    }

    fn fields(self, wanted: u32) -> impl Iterator<Item = Field<'a>> {
        let mut rest = self.bytes;
        std::iter::from_fn(move || {
            while !rest.is_empty() {
                match next_field(&mut rest) {
                    Some((tag, field)) if tag == wanted => return Some(field),
                    Some(_) => {}
                    None => {
                        self.damaged.set(true);
                        rest = &[];
                    }
                }
            }
            None
        })
    }
}

/// `None` if the bytes are no field. proto3 has no groups.
fn next_field<'a>(rest: &mut &'a [u8]) -> Option<(u32, Field<'a>)> {
    let (tag, wire_type) = decode_key(rest).ok()?;
    let field = match wire_type {
        WireType::Varint => Field::Varint(decode_varint(rest).ok()?),
        WireType::ThirtyTwoBit => Field::Fixed32(rest.split_off(..4)?),
        WireType::SixtyFourBit => rest.split_off(..8).map(|_| Field::Fixed64)?,
        WireType::LengthDelimited => {
            let len = usize::try_from(decode_varint(rest).ok()?).ok()?;
            Field::Delimited(rest.split_off(..len)?)
        }
        WireType::StartGroup | WireType::EndGroup => return None,
    };
    Some((tag, field))
}
