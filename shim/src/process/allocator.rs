//! glibc's allocator, set for a process that should stay small.

use std::time::Duration;

const GIVE_BACK_EVERY: Duration = Duration::from_secs(60);

pub fn tune() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        // Each check starts threads, and an arena for each would keep memory of its own.
        (nix::libc::M_ARENA_MAX, 2),
        // By default both grow to fit the largest message so far, and its memory is then never given back. They are
        // above a full node's lists, which would otherwise cost page faults every second.
        (nix::libc::M_MMAP_THRESHOLD, 512 << 10),
        (nix::libc::M_TRIM_THRESHOLD, 1 << 20),
    ] {
        // SAFETY: `mallopt` takes two numbers, and refuses any that it cannot use.
        unsafe { nix::libc::mallopt(setting, value) };
    }
}

/// By itself glibc gives back only the end of a heap. A burst of pod starts leaves free pages all through it.
pub async fn keep_giving_back() {
    loop {
        tokio::time::sleep(GIVE_BACK_EVERY).await;
        #[cfg(target_env = "gnu")]
        // SAFETY: `malloc_trim` takes the allocator's own locks, and touches only memory that is free.
        unsafe {
            nix::libc::malloc_trim(0)
        };
    }
}
