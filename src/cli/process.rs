//! Process-wide settings, which only the executable may change.

use crate::cancellation::remove_temporary_files;
use crate::error::is_caught_panic;

/// As in shells, termination by a signal gives this status plus the signal number.
pub const EXIT_SIGNAL_BASE: i32 = 128;

/// Stops glibc from returning memory to the kernel between training steps. libtorch reallocates its
/// temporary tensors at each step, and each of their pages would otherwise cause a page fault.
pub fn configure_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (parameter, value) in [
        // The largest value that every glibc accepts.
        (libc::M_MMAP_THRESHOLD, 32 << 20),
        (libc::M_TRIM_THRESHOLD, 1 << 30),
        (libc::M_TOP_PAD, 16 << 20),
        // With one arena per thread, each thread that has trained would retain its own peak allocation.
        (libc::M_ARENA_MAX, 1),
    ] {
        // SAFETY: mallopt takes plain integers, and no other thread has started yet.
        unsafe { libc::mallopt(parameter, value) };
    }
}

/// Lets libtorch allocate large tensors on transparent huge pages. That reduces page faults, and TLB misses in the
/// random reads of sparse matrix products.
pub fn enable_huge_pages() {
    const VARIABLE: &str = "THP_MEM_ALLOC_ENABLE";
    if std::env::var_os(VARIABLE).is_none() && std::path::Path::new("/sys/kernel/mm/transparent_hugepage").exists() {
        // SAFETY: no other thread has started yet.
        unsafe { std::env::set_var(VARIABLE, "1") };
    }
}

/// Turns a write to a closed pipe or socket into an I/O error, so that the query is cancelled and deletes its files.
pub fn ignore_sigpipe() {
    // SAFETY: `SIG_IGN` is a valid disposition.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

/// Suppresses the messages of panics that are caught and returned as errors: libtorch's when it runs out of memory,
/// and deltalake's after a failed write.
pub fn hide_caught_panics() {
    graphcluster_engine::hide_caught_panics();
    let previous_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !is_caught_panic(panic) {
            previous_hook(panic);
        }
    }));
}

/// Removes temporary files, and exits without running libtorch's static destructors, which are slow and would free
/// state that a cancelled training thread still uses. The code that writes results has already flushed them.
pub fn exit_immediately(status: i32) -> ! {
    remove_temporary_files();
    // SAFETY: no pending write depends on a destructor.
    unsafe { libc::_exit(status) }
}

/// Removes temporary files, and terminates silently, as a shell expects of a command whose reader has exited.
pub fn exit_by_sigpipe() -> ! {
    remove_temporary_files();
    // SAFETY: `SIG_DFL` is a valid disposition, and no pending write depends on a destructor.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::raise(libc::SIGPIPE);
    }
    // The parent process may have blocked the signal.
    exit_immediately(EXIT_SIGNAL_BASE + libc::SIGPIPE)
}
