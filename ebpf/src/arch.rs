//! Registers and system call numbers. Registers are indices into the words of `pt_regs`.

pub use numbers::*;

#[cfg(bpf_target_arch = "x86_64")]
mod numbers {
    pub const STACK_POINTER: usize = 19;
    /// orig_rax.
    pub const SYSCALL_NUMBER: usize = 15;
    /// rdi, rsi.
    pub const SYSCALL_ARGUMENTS: [usize; 2] = [14, 13];
    pub const READ: u32 = 0;
    pub const WRITE: u32 = 1;
    pub const READV: u32 = 19;
    pub const WRITEV: u32 = 20;
    pub const SENDTO: u32 = 44;
    pub const RECVFROM: u32 = 45;
    pub const PREADV2: u32 = 327;
    pub const PWRITEV2: u32 = 328;
}

#[cfg(bpf_target_arch = "aarch64")]
mod numbers {
    pub const STACK_POINTER: usize = 31;
    /// syscallno.
    pub const SYSCALL_NUMBER: usize = 35;
    /// orig_x0, x1.
    pub const SYSCALL_ARGUMENTS: [usize; 2] = [34, 1];
    pub const READ: u32 = 63;
    pub const WRITE: u32 = 64;
    pub const READV: u32 = 65;
    pub const WRITEV: u32 = 66;
    pub const SENDTO: u32 = 206;
    pub const RECVFROM: u32 = 207;
    pub const PREADV2: u32 = 286;
    pub const PWRITEV2: u32 = 287;
}
