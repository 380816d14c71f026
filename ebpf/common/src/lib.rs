//! The types that the kernel programs share with user space.

#![no_std]

mod probe;

pub use probe::*;
