//! Machine code, reduced to what the analyses need and alike for every architecture.

mod abi;
mod arm64;
mod flow;
mod place;
mod references;
mod search;
mod state;
#[cfg(test)]
mod tests;
mod x86;

pub use abi::{Abi, Arch};
pub use flow::{Function, Step};
pub use place::{Exits, Spot};
pub use references::References;
pub use search::{callers_near, referring_functions};
pub use state::{Location, Value};

use crate::elf::Image;

/// A general-purpose register, by its number in the instruction encoding.
pub type Register = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub len: u8,
    pub flow: Flow,
    pub trap: Trap,
    /// One bit for each register that it may change, calls aside.
    pub writes: u32,
    /// Those of its effects that are simple enough to follow. All read the state before it.
    pub assigns: [Option<Assign>; 3],
    /// Whether it may write to memory.
    pub stores: bool,
    pub check: Option<Check>,
}

/// The two halves of `if (result <= 0)`. Only x86-64 needs them: arm64 emulates its returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Compares the result's register, as a C `int`, with zero.
    Result,
    /// A branch that is not taken if what was compared is positive.
    NotPositive,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// With the callee, if the call is direct.
    Call(Option<u64>),
    Jump(u64),
    /// To the target or to the next instruction.
    Branch(u64),
    IndirectJump,
    Return,
    /// A trap, which compilers put where control never arrives.
    Stop,
}

/// What a probe on an instruction costs, cheapest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trap {
    /// The kernel does the instruction's work itself: one trap.
    Emulated,
    /// The kernel single-steps a copy: two traps.
    Stepped,
    /// Some kernel refuses it, or it is not known to be safe.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Assign {
    pub target: Place,
    pub source: Source,
    /// How many low bytes of the target come from the source.
    pub bytes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Register(Register),
    /// At a register's value plus a constant.
    Memory(Register, i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Unknown,
    Constant(i64),
    Offset(Place, i64),
    Sum(Place, Place),
    /// A conditional move.
    Either(Place, Place),
}

impl Instruction {
    pub fn decode(image: &Image<'_>, address: u64) -> Option<Self> {
        let bytes = image.code_at(address)?;
        match image.arch {
            Arch::X86_64 => x86::decode(bytes, address),
            Arch::Arm64 => arm64::decode(bytes, address),
        }
    }

    pub fn end(&self) -> u64 {
        self.address + u64::from(self.len)
    }

    /// Whether it is padding or a hint.
    fn is_idle(&self) -> bool {
        self.flow == Flow::Next && self.trap == Trap::Refused && self.writes == 0 && !self.stores
    }

    pub fn changes(&self, register: Register) -> bool {
        self.writes & 1 << register != 0
    }
}

impl Assign {
    fn register(target: Register, source: Source, bytes: u8) -> Option<Self> {
        Some(Self { target: Place::Register(target), source, bytes })
    }

    /// Moves a pointer by a constant.
    fn step(register: Register, amount: i64) -> Option<Self> {
        Self::register(register, Source::Offset(Place::Register(register), amount), 8)
    }

    fn copy(target: Place, source: Place, bytes: u8) -> Option<Self> {
        Some(Self { target, source: Source::Offset(source, 0), bytes })
    }
}
