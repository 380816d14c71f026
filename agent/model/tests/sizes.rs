//! The estimates of `memory` against what the allocator really hands out.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::c_void;

use overhear_model::call::{Inference, ToolCall};
use overhear_model::content::{Content, Message, MessagePart, Text};
use overhear_model::memory::{HeapSize, hash_entry, tree_entry};

thread_local! {
    static IN_USE: Cell<usize> = const { Cell::new(0) };
}

unsafe extern "C" {
    fn malloc_usable_size(block: *mut c_void) -> usize;
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises hold for `System`, whose blocks come from malloc.
        unsafe {
            let block = System.alloc(layout);
            IN_USE.set(IN_USE.get().wrapping_add(malloc_usable_size(block.cast()) + size_of::<usize>()));
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `block` came from `alloc` above, and is still live.
        unsafe {
            IN_USE.set(IN_USE.get().wrapping_sub(malloc_usable_size(block.cast()) + size_of::<usize>()));
            System.dealloc(block, layout);
        }
    }
}

/// What `make` returns, and the memory that this holds.
fn measured<T>(make: impl FnOnce() -> T) -> (T, usize) {
    let before = IN_USE.get();
    let value = make();
    (value, IN_USE.get().wrapping_sub(before))
}

#[track_caller]
fn assert_close(estimate: usize, real: usize) {
    assert!(estimate.abs_diff(real) <= real / 10, "{estimate} bytes were estimated, and {real} taken");
}

#[test]
fn a_call_with_content_is_sized_within_a_tenth() {
    let (inference, real) = measured(|| {
        let message = |length| Message {
            role: "user".to_owned(),
            parts: vec![MessagePart::Text(Text("x".repeat(length)))],
            finish_reason: None,
        };
        let tool =
            ToolCall { id: Some("call_1".to_owned()), name: "search".to_owned(), ..ToolCall::default() };
        let content = Content { input: (0..200).map(message).collect(), ..Content::default() };
        Box::new(Inference {
            tool_calls: vec![tool; 100],
            content: Some(Box::new(content)),
            ..Inference::default()
        })
    });
    assert_close(inference.heap_size(), real);
}

#[test]
fn a_hash_table_is_sized_for_the_moment_after_it_grows() {
    let count = 4096 / 8 * 7 + 1;
    let (_table, real) = measured(|| (0..count).map(|key| (key, [0u64; 5])).collect::<HashMap<usize, _>>());
    assert_close(count * hash_entry::<usize, [u64; 5]>(), real);
}

#[test]
fn a_tree_is_sized_for_keys_that_rise() {
    let (tree, real) = measured(|| {
        let mut tree = BTreeMap::new();
        (0..10_000u64).for_each(|key| _ = tree.insert(key, [0u64; 3]));
        tree
    });
    assert_close(tree.len() * tree_entry::<u64, [u64; 3]>(), real);
}
