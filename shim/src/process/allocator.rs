//! glibc's allocator, set for a process that should stay small.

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
