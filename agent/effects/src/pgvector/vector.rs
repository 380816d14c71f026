//! A vector in each form that a client may give it.

use overhear_model::search::VectorPrint;

/// The components of a print fit in this much text, so no more is read.
const MAX_START: usize = 1024;

/// Its first components.
pub struct Vector(Vec<f32>);

impl Vector {
    /// `[1,2]`, or the array `{1,2}`.
    pub fn of_text(text: &[u8]) -> Option<Self> {
        let ([b'[', list @ .., b']'] | [b'{', list @ .., b'}']) = text.trim_ascii() else { return None };
        let list = list.get(..MAX_START).unwrap_or(list);
        let component = |digits| Some(str::from_utf8(digits).ok()?.trim().parse::<f64>().ok()? as f32);
        let components = list.split(|&byte| byte == b',').take(VectorPrint::COMPONENTS).map(component);
        components.collect::<Option<_>>().map(Self)
    }

    /// The binary form of `vector`, `halfvec`, `real[]` or `double precision[]`.
    pub fn of_binary(bytes: &[u8]) -> Option<Self> {
        let components = match *bytes {
            // One dimension, no nulls, the element's type, a length and a lower bound. Each element has a length too.
            [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 2, 0xbc, _, _, _, _, _, _, _, _, ref elements @ ..] => {
                first(elements, |[_, _, _, _, value @ ..]: [u8; 8]| f32::from_be_bytes(value))
            }
            [0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 2, 0xbd, _, _, _, _, _, _, _, _, ref elements @ ..] => {
                first(elements, |[_, _, _, _, value @ ..]: [u8; 12]| f64::from_be_bytes(value) as f32)
            }
            [high, low, 0, 0, ref values @ ..] if !values.is_empty() => {
                match usize::from(u16::from_be_bytes([high, low])) {
                    count if values.len() == 4 * count => first(values, f32::from_be_bytes),
                    // Half precision has rounded the components, so they would match no embedding's.
                    count if values.len() == 2 * count => Vec::new(),
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(Self(components))
    }

    pub fn print(self) -> Option<VectorPrint> {
        VectorPrint::new(self.0)
    }
}

fn first<const SIZE: usize>(bytes: &[u8], read: impl Fn([u8; SIZE]) -> f32) -> Vec<f32> {
    bytes.as_chunks().0.iter().take(VectorPrint::COMPONENTS).copied().map(read).collect()
}
