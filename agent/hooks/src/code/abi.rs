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
    /// An argument that is passed to nothing but `memcpy`, which returns it. Compilers rely on that.
    pub(super) destination: Option<usize>,
}

impl Abi {
    /// The first register of a result, in every convention here.
    pub const RESULT: Register = 0;

    pub fn c(arch: Arch) -> Self {
        let (arguments, scratch): (&[_], _) = match arch {
            Arch::X86_64 => (&[7, 6, 2, 1, 8, 9], 0b1111_1100_0111),
            Arch::Arm64 => (&[0, 1, 2, 3, 4, 5, 6, 7], 0x4007_ffff),
        };
        Self { arch, arguments, scratch, destination: None }
    }

    /// Go's `ABIInternal`, in which a call keeps only the stack pointer.
    pub fn go(arch: Arch) -> Self {
        let abi = Self { scratch: !(1 << arch.stack_pointer()), ..Self::c(arch) };
        match arch {
            Arch::X86_64 => Self { arguments: &[0, 3, 1, 7, 6, 8], ..abi },
            Arch::Arm64 => abi,
        }
    }

    pub fn copying_to(self, argument: usize) -> Self {
        Self { destination: Some(argument), ..self }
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

    /// Where Rust returns the second half of a pair.
    pub fn second_result(self) -> Register {
        match self {
            Self::X86_64 => 2,
            Self::Arm64 => 1,
        }
    }

    pub(super) fn frame_pointer(self) -> Register {
        match self {
            Self::X86_64 => 5,
            Self::Arm64 => 29,
        }
    }
}
