//! Damaged files that the fuzzer made from `fuzz/seeds/hooks.c`.

use overhear_hooks::{Arch, analyse_for};

#[test]
fn an_unwind_table_that_points_before_its_section_gives_no_hook() {
    assert_eq!(analyse_for(Arch::X86_64, include_bytes!("backward_unwind_table.bin")).hooks, []);
}

#[test]
fn an_unwind_table_with_a_huge_count_gives_no_hook() {
    assert_eq!(analyse_for(Arch::X86_64, include_bytes!("huge_unwind_table.bin")).hooks, []);
}
