//! Keeps work in the background from delaying a repaint on a machine with few cores.

/// Lets other threads go before the calling one. It still gets every core that nobody else wants.
pub fn lower() {
    // Only Linux has this for a single thread. Where it fails, the window is merely less smooth.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(5);
}
