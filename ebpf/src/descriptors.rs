//! Tells the prober which descriptor a held socket has. The prober runs it; it is attached to nothing.
//!
//! A search through `/proc/PID/fd` takes a reference to each file that it passes. A socket that the
//! process closes at that moment stays open for a while, with its port and its epoll events.

use core::ffi::c_void;

use aya_ebpf::programs::RawTracePointContext;
use overhear_ebpf_common::Search;

use crate::kernel::Task;
use crate::scope;

/// Takes a pid, a socket's inode number and the first descriptor to look at. See [`Search`].
///
/// It does without aya's attribute, which would throw the result away.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
fn find_socket(context: *mut c_void) -> i32 {
    let context = RawTracePointContext::new(context);
    let Some(member) = scope::member(context.arg(0)) else { return Search::END };
    let inode: u64 = context.arg(1);
    let first: u32 = context.arg(2);
    let descriptors = Task(member.task).descriptors();
    let left = descriptors.len().saturating_sub(first);
    for step in 0..Search::STEP {
        if step >= left {
            return Search::END;
        }
        if descriptors.channel(first + step) == Some(inode) {
            return (first + step) as i32;
        }
    }
    Search::FURTHER
}
