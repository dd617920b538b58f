//! What the wgpu and cudarc wrappers tell capture. Where it sees their memory they count nothing
//! themselves, and only lend their labels.

use std::cell::Cell;

/// What a wrapper knows of the allocation that it is making.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(can_capture), allow(dead_code))]
pub struct Intent<'a> {
    pub label: Option<&'a str>,
    pub will_retry: bool,
}

thread_local!(static INTENT: Cell<*const Intent<'static>> = const { Cell::new(std::ptr::null()) });

/// Applies `intent` to the device blocks that this thread makes in `work`.
#[cfg(any(feature = "wgpu", feature = "cudarc"))]
pub fn with_intent<R>(intent: Intent<'_>, work: impl FnOnce() -> R) -> R {
    struct Restore(*const Intent<'static>);
    impl Drop for Restore {
        fn drop(&mut self) {
            INTENT.set(self.0);
        }
    }
    let _restore = Restore(INTENT.replace((&raw const intent).cast()));
    work()
}

#[cfg(can_capture)]
pub(super) fn read_intent<R>(read: impl FnOnce(Intent<'_>) -> R) -> R {
    // SAFETY: it is set only while `with_intent`, further up this thread's stack, has the value.
    read(unsafe { INTENT.get().as_ref() }.copied().unwrap_or_default())
}

#[cfg(feature = "cudarc")]
pub fn sees_cuda() -> bool {
    #[cfg(can_capture)]
    return super::gpu::cuda::is_seen();
    #[cfg(not(can_capture))]
    return false;
}

/// Labels the captured block at a device address.
#[cfg(feature = "cudarc")]
#[cfg_attr(not(can_capture), expect(unused_variables))]
pub fn label_cuda_block(address: u64, label: &str) {
    #[cfg(can_capture)]
    super::gpu::cuda::set_label(address, label);
}

#[cfg(feature = "wgpu")]
pub fn sees_vulkan() -> bool {
    crate::config::captures(crate::settings::sources::Source::Vulkan)
}

/// For a wrapper that counts by itself, and so sees only the calls that are made through it.
#[cfg(any(feature = "wgpu", feature = "cudarc"))]
pub fn note_uncaptured(wrapper: &str) {
    if !crate::config::get().is_off() {
        crate::ledger::logs::note(format_args!(
            "of the GPU's memory, only what was made through a `{wrapper}` or given to one is counted"
        ));
    }
}
