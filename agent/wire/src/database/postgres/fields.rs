//! What is inside PostgreSQL's messages. Each reader gives what it can of a message that was cut.

use memchr::memchr;
use overhear_model::query::{Field, FieldValue, Parameter};

use crate::context::take;

/// Later parameters and columns are not read.
const MAX_VALUES: u16 = 256;

/// The values of a Bind message.
#[derive(Default)]
pub struct Bind<'a> {
    pub parameters: Vec<Parameter<'a>>,
    pub result_formats: &'a [u8],
}

impl<'a> Bind<'a> {
    pub fn read(message: &'a [u8]) -> Self {
        let mut bind = Self::default();
        bind.fill(message);
        bind
    }

    /// Returns what follows the last field.
    fn fill(&mut self, mut bytes: &'a [u8]) -> Option<&'a [u8]> {
        string(&mut bytes)?;
        string(&mut bytes)?;
        let parameter_formats = formats(&mut bytes)?;
        for index in 0..count(&mut bytes)? {
            let value = value(&mut bytes)?.unwrap_or_default();
            if index < MAX_VALUES {
                self.parameters.push(Parameter { binary: is_binary(parameter_formats, index), bytes: value });
            }
        }
        self.result_formats = formats(&mut bytes)?;
        Some(bytes)
    }
}

/// Whether `payload` is exactly a Query, Parse or Bind.
pub fn is_whole(kind: u8, mut payload: &[u8]) -> bool {
    match kind {
        b'Q' => string(&mut payload).is_some() && payload.is_empty(),
        b'P' => {
            let types = string(&mut payload).and(string(&mut payload)).and(count(&mut payload));
            types.is_some_and(|types| payload.len() == 4 * usize::from(types))
        }
        _ => Bind::default().fill(payload).is_some_and(<[u8]>::is_empty),
    }
}

/// Whether `payload` looks like the start of a long one.
pub fn may_start(kind: u8, mut payload: &[u8]) -> bool {
    let is_text =
        |text: &[u8]| text.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    let mut name = || string(&mut payload).is_some_and(|name| name.len() < 64 && is_text(name));
    match kind {
        b'Q' => is_text(payload),
        b'P' => name() && is_text(take(&mut payload, 256)),
        _ => {
            let codes = if name() && name() { formats(&mut payload) } else { None };
            codes.is_some_and(|codes| codes.chunks(2).all(|code| matches!(code, [0, 0 | 1])))
                && count(&mut payload).is_some_and(|parameters| parameters > 0)
        }
    }
}

/// The code of an ErrorResponse: five digits or capital letters.
pub fn sqlstate(payload: &[u8]) -> Option<String> {
    let code = payload.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"C"))?;
    let is_valid =
        code.len() == 5 && code.iter().all(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
    is_valid.then(|| String::from_utf8_lossy(code).into_owned())
}

/// The fields of a DataRow, by its statement's RowDescription.
pub fn of_row<'a>(mut row: &'a [u8], mut columns: &'a [u8], formats: &[u8]) -> Vec<Field<'a>> {
    let Some(width) = count(&mut row).filter(|&width| count(&mut columns) == Some(width)) else {
        return Vec::new();
    };
    let field = |index| {
        let column = string(&mut columns)?;
        // The table and column that it comes from, its type, the type's size and modifier, and its format.
        let type_id = u32::from_be_bytes(*columns.split_off(..18)?.get(6..)?.first_chunk()?);
        let value = value(&mut row)?.and_then(|bytes| decode(type_id, is_binary(formats, index), bytes));
        Some(Field { column, value: value.unwrap_or(FieldValue::Other) })
    };
    (0..width.min(MAX_VALUES)).map_while(field).collect()
}

/// Takes a string and the zero that ends it.
pub fn string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let text = bytes.split_off(..memchr(0, bytes)?)?;
    bytes.split_off_first();
    Some(text)
}

fn decode(type_id: u32, binary: bool, bytes: &[u8]) -> Option<FieldValue<'_>> {
    // From the server's catalog, `pg_type`.
    const NAME: u32 = 19;
    const INT8: u32 = 20;
    const INT2: u32 = 21;
    const INT4: u32 = 23;
    const TEXT: u32 = 25;
    const FLOAT4: u32 = 700;
    const FLOAT8: u32 = 701;
    const CHAR: u32 = 1042;
    const VARCHAR: u32 = 1043;
    const UUID: u32 = 2950;
    let text = || str::from_utf8(bytes).ok();
    Some(match (type_id, binary) {
        (TEXT | VARCHAR | CHAR | NAME, _) => FieldValue::Text(bytes),
        (INT2 | INT4 | INT8, false) => FieldValue::Integer(text()?.parse().ok()?),
        (INT2, true) => FieldValue::Integer(i16::from_be_bytes(bytes.try_into().ok()?).into()),
        (INT4, true) => FieldValue::Integer(i32::from_be_bytes(bytes.try_into().ok()?).into()),
        (INT8, true) => FieldValue::Integer(i64::from_be_bytes(bytes.try_into().ok()?)),
        (FLOAT4 | FLOAT8, false) => FieldValue::Number(text()?.parse().ok()?),
        (FLOAT4, true) => FieldValue::Number(f32::from_be_bytes(bytes.try_into().ok()?).into()),
        (FLOAT8, true) => FieldValue::Number(f64::from_be_bytes(bytes.try_into().ok()?)),
        (UUID, false) => FieldValue::Uuid(u128::from_str_radix(&text()?.replace('-', ""), 16).ok()?),
        (UUID, true) => FieldValue::Uuid(u128::from_be_bytes(bytes.try_into().ok()?)),
        _ => return None,
    })
}

fn count(bytes: &mut &[u8]) -> Option<u16> {
    Some(u16::from_be_bytes(bytes.split_off(..2)?.try_into().ok()?))
}

fn formats<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = 2 * usize::from(count(bytes)?);
    bytes.split_off(..len)
}

/// No format means text, and a single one holds for all.
fn is_binary(formats: &[u8], index: u16) -> bool {
    let index = if formats.len() == 2 { 0 } else { usize::from(index) };
    formats.get(2 * index + 1) == Some(&1)
}

/// Takes a value with its length. The inner `None` is null.
fn value<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let len = i32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?);
    Some(usize::try_from(len).ok().map(|len| take(bytes, len)))
}
