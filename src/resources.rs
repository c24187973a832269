//! The memory and CPU resources that are available to this process.

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// The smallest of the cgroup memory limits and the physical memory, in bytes, or `usize::MAX` if all are unknown.
pub fn available_memory() -> usize {
    let Ok(mut system) = System::new() else { return usize::MAX };
    system.refresh_memory();
    let pid = Pid::from_u32(std::process::id());
    let refresh_kind = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, refresh_kind);
    // A container limits the root cgroup. systemd and Slurm limit the cgroup of the process, or one of its ancestors.
    let cgroups = [system.cgroup_limits(), system.process(pid).and_then(|process| process.cgroup_limits())];
    let cgroup_limits = cgroups.into_iter().flatten().map(|limits| limits.total_memory);
    let known_limits = cgroup_limits.chain([system.total_memory()]).filter(|&bytes| bytes > 0);
    known_limits.min().and_then(|bytes| bytes.try_into().ok()).unwrap_or(usize::MAX)
}

/// The number of CPU cores that this process may use.
pub fn available_threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
