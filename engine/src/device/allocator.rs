//! Allocator hints that reduce page faults and resident memory on the host.

/// Makes glibc reuse freed blocks. libtorch reallocates its temporaries at each step, and glibc would unmap each and
/// fault it in again. Freeing one large block raises glibc's dynamic mmap threshold to that size; unlike `mallopt`,
/// this overrides no setting of the application.
pub fn raise_mmap_threshold() {
    /// Just below glibc's limit for the dynamic threshold.
    const BLOCK_BYTES: usize = 31 << 20;
    drop(std::hint::black_box(Vec::<u8>::with_capacity(BLOCK_BYTES)));
}

/// Returns glibc's free pages to the operating system. Each thread's arena otherwise keeps the peak of an earlier step,
/// which a step on another thread cannot reuse.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` is thread-safe, and affects no live allocation.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Allocates zeros without touching their pages, so that the threads that fill them divide the page faults.
/// A large allocation uses transparent huge pages where they are available.
pub fn allocate_zeroed<T: Clone + Default>(count: usize) -> Vec<T> {
    let values = vec![T::default(); count];
    #[cfg(target_os = "linux")]
    {
        const MIN_ADVISED_BYTES: usize = 32 << 20;
        const HUGE_PAGE_BYTES: usize = 2 << 20;
        if size_of_val(&values[..]) >= MIN_ADVISED_BYTES {
            let start = values.as_ptr().cast::<u8>().cast_mut();
            let offset = start.align_offset(HUGE_PAGE_BYTES);
            let length = (size_of_val(&values[..]) - offset) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
            // SAFETY: the range lies within the vector, and `MADV_HUGEPAGE` does not modify its contents.
            unsafe { libc::madvise(start.add(offset).cast(), length, libc::MADV_HUGEPAGE) };
        }
    }
    values
}
