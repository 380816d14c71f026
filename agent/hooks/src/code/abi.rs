//! Architectures and their calling conventions.

use super::{Location, Register};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Arm64,
}

/// How functions pass integers and pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abi {
    pub arch: Arch,
    arguments: &'static [Register],
    /// One bit for each register that a call may change.
    pub(super) scratch: u32,
}

impl Abi {
    /// The first register of a result, in every convention here.
    pub const RESULT: Register = 0;

    pub fn c(arch: Arch) -> Self {
        match arch {
            Arch::X86_64 => Self { arch, arguments: &[7, 6, 2, 1, 8, 9], scratch: 0b1111_1100_0111 },
            Arch::Arm64 => Self { arch, arguments: &[0, 1, 2, 3, 4, 5, 6, 7], scratch: 0x4007_ffff },
        }
    }

    /// Go's `ABIInternal`, in which a call keeps only the stack pointer.
    pub fn go(arch: Arch) -> Self {
        let scratch = !(1 << arch.stack_pointer());
        match arch {
            Arch::X86_64 => Self { arch, arguments: &[0, 3, 1, 7, 6, 8], scratch },
            Arch::Arm64 => Self { scratch, ..Self::c(arch) },
        }
    }

    /// Where an argument is at a function's entry.
    pub fn argument(&self, index: usize) -> Location {
        match self.arguments.get(index) {
            Some(&register) => Location::Register(register),
            None => {
                let return_address = usize::from(self.arch == Arch::X86_64);
                Location::Stack(8 * (index - self.arguments.len() + return_address) as i64)
            }
        }
    }
}

impl Arch {
    pub fn stack_pointer(self) -> Register {
        match self {
            Self::X86_64 => 4,
            Self::Arm64 => 31,
        }
    }

    pub(super) fn frame_pointer(self) -> Register {
        match self {
            Self::X86_64 => 5,
            Self::Arm64 => 29,
        }
    }
}
