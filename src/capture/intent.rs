//! What the wgpu and cudarc wrappers say of a block, for capture to read during the driver's call.

use crate::sys::local;

/// What a wrapper knows of the allocation that it is making.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(can_capture), allow(dead_code))]
pub struct Intent<'a> {
    pub label: Option<&'a str>,
    pub will_retry: bool,
}

/// Applies `intent` to the device blocks that this thread makes in `work`.
#[cfg(any(feature = "wgpu", feature = "cudarc"))]
pub fn with_intent<R>(intent: Intent<'_>, work: impl FnOnce() -> R) -> R {
    struct Restore(*const ());
    impl Drop for Restore {
        fn drop(&mut self) {
            local::get().intent.set(self.0);
        }
    }
    let _restore = Restore(local::get().intent.replace((&raw const intent).cast()));
    work()
}

#[cfg(can_capture)]
pub(super) fn read_intent<R>(read: impl FnOnce(Intent<'_>) -> R) -> R {
    // SAFETY: it is set only while `with_intent`, further up this thread's stack, has the value.
    read(
        unsafe { local::get().intent.get().cast::<Intent<'_>>().as_ref() }
            .copied()
            .unwrap_or_default(),
    )
}
