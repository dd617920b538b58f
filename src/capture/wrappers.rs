//! What the wgpu and cudarc wrappers tell capture. Where it sees their memory they count nothing
//! themselves, and only lend their labels.

pub use super::intent::{Intent, with_intent};

#[cfg(feature = "cudarc")]
pub fn sees_cuda() -> bool {
    #[cfg(can_capture)]
    return super::gpu::cuda_functions::is_seen();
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
pub fn note_uncaptured(wrapper: &str) {
    if !crate::config::get().is_off() {
        crate::ledger::logs::note(format_args!(
            "of the GPU's memory, only what was made through a `{wrapper}` or given to one is counted"
        ));
    }
}
