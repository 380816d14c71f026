//! Parses the input as each file in which the kernel describes itself or a process.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| overhear_probe::fuzz::parse(file));
