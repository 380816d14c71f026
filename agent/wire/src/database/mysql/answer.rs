//! Follows the packets of one answer to its end.

use super::packet::{self, MAX_LEN, integer};
use crate::database::framer::Message;

const OK: u8 = 0x00;
const LOCAL_FILE: u8 = 0xfb;
const END: u8 = 0xfe;
const ERROR: u8 = 0xff;

/// MariaDB reports a long statement's progress as this error.
const PROGRESS: u16 = 0xffff;

const MORE_RESULTS: u16 = 0x0008;
const CURSOR_EXISTS: u16 = 0x0040;

/// What the answer's next packet is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// Any number of challenges, and then the verdict.
    Login,
    /// The only one.
    Single,
    /// The first for a statement that is being prepared.
    Prepared,
    /// So many definitions of its parameters and columns remain.
    Definitions(u64),
    /// The first of a result.
    Result,
    /// So many definitions of its columns remain.
    Columns(u64),
    /// An EOF packet, unless the ends agreed to leave it out, and then a row or the result's end.
    AfterColumns,
    Rows,
}

pub enum Progress {
    Next(Stage),
    /// The client sends a file, and the same stage follows.
    WantsFile,
    Done,
    Failed(u16),
}

impl Stage {
    /// `None` if the packet cannot come here.
    pub fn read(self, message: Message, rows: &mut Option<u64>) -> Option<Progress> {
        let mut payload = message.payload;
        let is_definition = payload.starts_with(b"\x03def");
        Some(match (self, payload) {
            (_, &[ERROR, low, high, ..]) => match u16::from_le_bytes([low, high]) {
                PROGRESS => Progress::Next(self),
                number => Progress::Failed(number),
            },
            (Self::Login, [OK, ..]) | (Self::Single, _) => Progress::Done,
            (Self::Login, _) => Progress::Next(self),
            (Self::Prepared, &[OK, _, _, _, _, a, b, c, d, 0, ..]) => {
                definitions(u64::from(u16::from_le_bytes([a, b])) + u64::from(u16::from_le_bytes([c, d])))
            }
            (Self::Definitions(_), _) if packet::is_eof(message) => Progress::Next(self),
            (Self::Definitions(left), _) if is_definition => definitions(left - 1),
            (Self::Result, [OK, ..]) => end(status(message)?),
            (Self::Result, [LOCAL_FILE, ..]) => Progress::WantsFile,
            (Self::Result, _) => match (integer(&mut payload)?, payload) {
                // The ends have agreed to leave out definitions that the client has.
                (1.., [0]) => Progress::Next(Self::AfterColumns),
                (count @ 1.., [] | [1]) => Progress::Next(Self::Columns(count)),
                _ => return None,
            },
            (Self::Columns(1), _) if is_definition => Progress::Next(Self::AfterColumns),
            (Self::Columns(left), _) if is_definition => Progress::Next(Self::Columns(left - 1)),
            // The rows of a cursor come when they are fetched.
            (Self::AfterColumns, [END, ..]) if is_end(message) && status(message)? & CURSOR_EXISTS != 0 => {
                Progress::Done
            }
            (Self::AfterColumns, _) if packet::is_eof(message) => Progress::Next(Self::Rows),
            (Self::AfterColumns | Self::Rows, _) if is_end(message) => {
                rows.get_or_insert(0);
                end(status(message)?)
            }
            (Self::AfterColumns | Self::Rows, [_, ..]) => {
                *rows.get_or_insert(0) += 1;
                Progress::Next(Self::Rows)
            }
            _ => return None,
        })
    }
}

fn definitions(left: u64) -> Progress {
    if left == 0 { Progress::Done } else { Progress::Next(Stage::Definitions(left)) }
}

fn end(status: u16) -> Progress {
    if status & MORE_RESULTS == 0 { Progress::Done } else { Progress::Next(Stage::Result) }
}

/// A row starts with the same byte only if its first value fills the packet.
fn is_end(message: Message) -> bool {
    message.payload.first() == Some(&END) && message.len < MAX_LEN
}

/// The status flags of an EOF or OK packet.
fn status(message: Message) -> Option<u16> {
    let mut rest = message.payload.get(1..)?;
    if packet::is_eof(message) {
        // The count of warnings.
        rest.split_off(..2)?;
    } else {
        // The count of affected rows, and the last inserted id.
        integer(&mut rest)?;
        integer(&mut rest)?;
    }
    Some(u16::from_le_bytes(*rest.first_chunk()?))
}
