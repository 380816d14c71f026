//! What a process is and what it has used, read from its `task_struct`.

use core::ops::Range;

use aya_ebpf::helpers::generated as helpers;
use overhear_ebpf_common::Birth;

use crate::config;
use crate::emit::turns;
use crate::kernel::{Task, read};

/// The unit of the times in `/proc`, on every architecture that overhear runs on.
const CLOCK_TICK_NS: u64 = 10_000_000;
/// How many threads may still be leaving when the last one is, for their CPU time to be known.
const MOST_THREADS: u64 = 16;

impl Task {
    /// The thread that made its process, or has adopted it.
    pub fn parent(self) -> Self {
        Self(read(self.0, config!(offsets.task_real_parent)))
    }

    /// A thread that calls exec takes over the first thread's pid and start time, so this never changes.
    #[inline(always)]
    pub fn birth(self, namespace_level: u32) -> Birth {
        let start: u64 = read(self.leader().0, config!(offsets.task_start_boottime));
        let tick = start.wrapping_add(config!(boot_offset_ns)) / CLOCK_TICK_NS;
        Birth { pid: self.pid_at(namespace_level), tick: tick as u32 }
    }

    /// The addresses of its arguments.
    #[inline(always)]
    pub fn command_line(self) -> Range<u64> {
        let memory = self.memory();
        read(memory, config!(offsets.mm_arg_start))..read(memory, config!(offsets.mm_arg_end))
    }

    /// Writes the last part of the path that `/proc/PID/exe` shows, and a zero byte.
    #[inline(always)]
    pub fn executable_name<const LEN: usize>(self, to: &mut [u8; LEN]) {
        let file = read(self.memory(), config!(offsets.mm_exe_file));
        let name: u64 = read(read(file, config!(offsets.file_dentry)), config!(offsets.dentry_name));
        // SAFETY: the helper checks the source, and writes at most `LEN` bytes, all zero if it fails.
        unsafe { helpers::bpf_probe_read_kernel_str(to.as_mut_ptr().cast(), LEN as u32, name as _) };
    }

    /// What `wait` will say of its process, whose threads have all begun to exit.
    pub fn exit_status(self) -> u32 {
        const SIGNAL_GROUP_EXIT: u32 = 4;
        let signal = self.signal();
        match read::<u32>(signal, config!(offsets.signal_flags)) & SIGNAL_GROUP_EXIT {
            0 => read(self.leader().0, config!(offsets.task_exit_code)),
            _ => read(signal, config!(offsets.signal_group_exit_code)),
        }
    }

    /// The nanoseconds that its process's threads have run, as of the scheduler's last update. Zero if unknown.
    #[inline(never)]
    pub fn cpu_time(self) -> u64 {
        let signal = self.signal();
        // A thread that ends moves its time from the list to the sum, under this sequence lock.
        let sequence = || read::<u32>(signal, config!(offsets.signal_stats_lock));
        for _ in turns(2) {
            let before = sequence();
            let time = sum_of_threads(signal);
            if before % 2 == 0 && sequence() == before {
                return time;
            }
        }
        0
    }

    /// In pages, the peak that `wait4` reports. It includes the earlier programs of the process, and so
    /// the parent, whose memory the process had between its fork and its exec.
    pub fn lifetime_peak(self) -> u64 {
        read(self.signal(), config!(offsets.signal_maxrss))
    }

    /// In pages, the peak of the program that is exiting. Zero if unknown.
    ///
    /// `inherited` is what [`Self::lifetime_peak`] was when the program began.
    #[inline(never)]
    pub fn program_peak(self, inherited: u64) -> u64 {
        const RESIDENT_KINDS: [u32; 3] = [0, 1, 3];
        let lifetime = self.lifetime_peak();
        if lifetime > inherited {
            return lifetime;
        }
        // Before Linux 6.16, a process has let go of its memory by now.
        let memory = self.memory();
        if memory == 0 || config!(offsets.mm_rss_count) == 0 {
            return 0;
        }
        let pages = |kind: u32| {
            let offset = config!(offsets.mm_rss_count) + kind * config!(offsets.percpu_counter);
            read::<i64>(memory, offset).max(0) as u64
        };
        let resident = RESIDENT_KINDS.map(pages).into_iter().sum::<u64>();
        resident.max(read(memory, config!(offsets.mm_hiwater_rss)))
    }
}

/// Zero if the process has too many threads.
#[inline(never)]
fn sum_of_threads(signal: u64) -> u64 {
    let head = signal + u64::from(config!(offsets.signal_thread_head));
    let mut time: u64 = read(signal, config!(offsets.signal_sum_sched_runtime));
    let mut node = head;
    for _ in turns(MOST_THREADS + 1) {
        node = read(node, 0);
        if node == head {
            return time;
        }
        let thread = node - u64::from(config!(offsets.task_thread_node));
        time += read::<u64>(thread, config!(offsets.task_sum_exec_runtime));
    }
    0
}
