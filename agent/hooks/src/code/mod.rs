//! Machine code, reduced to what the analyses need and alike for every architecture.

mod arm64;
mod flow;
mod place;
mod x86;

pub use flow::{Function, Value};
pub use place::Exits;

use crate::elf::Image;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Arm64,
}

/// A general-purpose register, by its number in the instruction encoding.
pub type Register = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub address: u64,
    pub len: u8,
    pub flow: Flow,
    pub trap: Trap,
    /// One bit for each register that it may change.
    pub writes: u32,
    /// What one of those registers becomes, where that is simple.
    pub assigns: Option<(Register, Source)>,
    /// Whether it may write to memory.
    pub stores: bool,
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
pub enum Source {
    Constant(i64),
    /// A register's earlier value, plus a constant.
    Offset(Register, i64),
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

    pub fn changes(&self, register: Register) -> bool {
        self.writes & 1 << register != 0
    }
}

/// The C calling convention.
impl Arch {
    pub fn arguments(self) -> &'static [Register] {
        match self {
            Self::X86_64 => &[7, 6, 2, 1, 8, 9],
            Self::Arm64 => &[0, 1, 2, 3, 4, 5, 6, 7],
        }
    }

    pub fn result(self) -> Register {
        0
    }

    pub fn stack_pointer(self) -> Register {
        match self {
            Self::X86_64 => 4,
            Self::Arm64 => 31,
        }
    }
}
