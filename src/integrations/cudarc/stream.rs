//! The stream that allocates tracked slices.

use crate::capture::wrappers::{self, Intent};
use crate::{Domain, Gauges, Kind, Token, Tracked};
use cudarc::driver::sys::{CUdeviceptr, CUresult};
use cudarc::driver::{
    CudaSlice, CudaStream, DevicePtr, DeviceRepr, DriverError, HostSlice, PinnedHostSlice,
    UnifiedSlice, ValidAsZeroBits,
};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::{Arc, Mutex, PoisonError};

type Allocated<S> = Result<Tracked<S>, DriverError>;

/// A [`CudaStream`] whose allocations are tracked, and recorded as failures when the driver is
/// out of memory. See the [module](super).
///
/// The domains of device 0 are `cuda:0`, `cuda:0 pinned` and `cuda:0 unified`.
#[derive(Clone, Debug)]
pub struct TrackedStream {
    stream: Arc<CudaStream>,
    device: Domain,
    label: Option<Arc<str>>,
    will_retry: bool,
}

impl TrackedStream {
    /// Wraps a stream. All streams of one device share its domains.
    pub fn new(stream: Arc<CudaStream>) -> Self {
        let device = open(&stream, "", Kind::Device);
        if !wrappers::sees_cuda() {
            wrappers::note_uncaptured("TrackedStream");
        }
        Self { stream, device, label: None, will_retry: false }
    }

    /// The domain of its device's memory.
    pub fn domain(&self) -> Domain {
        self.device
    }

    /// The same stream, but what it allocates has this label.
    #[must_use]
    pub fn labeled(&self, label: &str) -> Self {
        Self { label: Some(label.into()), ..self.clone() }
    }

    /// The same stream, for an allocation that the caller will retry if memory runs out. Its
    /// failures are counted, but do not produce the out-of-memory report.
    #[must_use]
    pub fn will_retry(&self) -> Self {
        Self { will_retry: true, ..self.clone() }
    }

    /// [`CudaStream::alloc`], tracked.
    ///
    /// # Safety
    /// The memory is not initialised.
    pub unsafe fn alloc<T: DeviceRepr>(&self, len: usize) -> Allocated<CudaSlice<T>> {
        // SAFETY: this function has the same contract as cudarc's.
        self.record::<T, _>(self.device, len, || unsafe { self.stream.alloc(len) })
    }

    /// [`CudaStream::alloc_zeros`], tracked.
    pub fn alloc_zeros<T: DeviceRepr + ValidAsZeroBits>(
        &self,
        len: usize,
    ) -> Allocated<CudaSlice<T>> {
        self.record::<T, _>(self.device, len, || self.stream.alloc_zeros(len))
    }

    /// [`CudaStream::clone_htod`], tracked.
    pub fn clone_htod<T: DeviceRepr, S: HostSlice<T> + ?Sized>(
        &self,
        source: &S,
    ) -> Allocated<CudaSlice<T>> {
        self.record::<T, _>(self.device, source.len(), || self.stream.clone_htod(source))
    }

    /// The older name of [`clone_htod`](Self::clone_htod).
    #[deprecated = "Use clone_htod"]
    pub fn memcpy_stod<T: DeviceRepr, S: HostSlice<T> + ?Sized>(
        &self,
        source: &S,
    ) -> Allocated<CudaSlice<T>> {
        self.clone_htod(source)
    }

    /// [`CudaStream::upgrade_device_ptr`], tracked. A block that [`Tracked::leak`] gave up goes on
    /// as the slice's.
    ///
    /// # Safety
    /// The address is that of an allocation of `len` values of `T`, which nothing else owns.
    pub unsafe fn upgrade_device_ptr<T>(
        &self,
        address: CUdeviceptr,
        len: usize,
    ) -> Tracked<CudaSlice<T>> {
        // SAFETY: the caller's promise is the one that cudarc asks for.
        let slice = unsafe { self.stream.upgrade_device_ptr(address, len) };
        match with_given_up(|tokens| tokens.remove(&address)) {
            Some(token) => Tracked::new(slice, token),
            None => self.track(slice),
        }
    }

    /// [`CudaStream::clone_dtod`], tracked.
    pub fn clone_dtod<T: DeviceRepr, S: DevicePtr<T>>(
        &self,
        source: &S,
    ) -> Allocated<CudaSlice<T>> {
        self.record::<T, _>(self.device, source.len(), || self.stream.clone_dtod(source))
    }

    /// [`alloc_pinned`](cudarc::driver::CudaContext::alloc_pinned) on its context, tracked.
    ///
    /// # Safety
    /// The memory is not initialised.
    pub unsafe fn alloc_pinned<T: DeviceRepr>(&self, len: usize) -> Allocated<PinnedHostSlice<T>> {
        // SAFETY: this function has the same contract as cudarc's.
        let allocate = || unsafe { self.context().alloc_pinned(len) };
        self.record::<T, _>(open(self, " pinned", Kind::Pinned), len, allocate)
    }

    /// [`alloc_pinned_with_flags`](cudarc::driver::CudaContext::alloc_pinned_with_flags) on its
    /// context, tracked.
    ///
    /// # Safety
    /// The memory is not initialised.
    pub unsafe fn alloc_pinned_with_flags<T: DeviceRepr>(
        &self,
        len: usize,
        flags: u32,
    ) -> Allocated<PinnedHostSlice<T>> {
        // SAFETY: the caller's promise is the one that cudarc asks for.
        let allocate = || unsafe { self.context().alloc_pinned_with_flags(len, flags) };
        self.record::<T, _>(open(self, " pinned", Kind::Pinned), len, allocate)
    }

    /// [`alloc_unified`](cudarc::driver::CudaContext::alloc_unified) on its context, tracked.
    ///
    /// # Safety
    /// The memory is not initialised, and any bit pattern must be a valid `T`.
    pub unsafe fn alloc_unified<T: DeviceRepr>(
        &self,
        len: usize,
        attach_global: bool,
    ) -> Allocated<UnifiedSlice<T>> {
        // SAFETY: this function has the same contract as cudarc's.
        let allocate = || unsafe { self.context().alloc_unified(len, attach_global) };
        self.record::<T, _>(open(self, " unified", Kind::Unified), len, allocate)
    }

    /// Tracks a slice that was made some other way, such as by a library.
    pub fn track<T>(&self, slice: CudaSlice<T>) -> Tracked<CudaSlice<T>> {
        if wrappers::sees_cuda() {
            if let Some(label) = &self.label {
                wrappers::label_cuda_block(slice.device_ptr(slice.stream()).0, label);
            }
            return Tracked::new(slice, Token::NONE);
        }
        let block = open(slice.stream(), "", Kind::Device).block(slice.num_bytes() as u64);
        Tracked::new(slice, self.label.as_deref().map_or(block, |label| block.label(label)).track())
    }

    /// Asks the driver for the device's free and total bytes, records them as the domain's
    /// [`Gauges`], and returns them.
    ///
    /// Like any cudarc call, it returns and clears an error left by an earlier drop.
    pub fn record_memory_info(&self) -> Result<(usize, usize), DriverError> {
        let (free, total) = self.context().mem_get_info()?;
        let in_use = total.saturating_sub(free);
        self.device.set_gauges(Gauges::new().in_use(in_use as u64).capacity(total as u64));
        Ok((free, total))
    }

    /// Makes an allocation of `len` values of `T`, and records how it went.
    fn record<T, S>(
        &self,
        domain: Domain,
        len: usize,
        allocate: impl FnOnce() -> Result<S, DriverError>,
    ) -> Allocated<S> {
        let intent = Intent { label: self.label.as_deref(), will_retry: self.will_retry };
        let result = wrappers::with_intent(intent, allocate);
        if wrappers::sees_cuda() {
            return Ok(Tracked::new(result?, Token::NONE));
        }
        let block = domain.block((len as u64).saturating_mul(size_of::<T>() as u64));
        let block = intent.label.map_or(block, |label| block.label(label));
        if let Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) = result {
            if self.will_retry { block.failed_will_retry() } else { block.failed() }
        }
        Ok(Tracked::new(result?, block.track()))
    }
}

impl Deref for TrackedStream {
    type Target = Arc<CudaStream>;

    fn deref(&self) -> &Arc<CudaStream> {
        &self.stream
    }
}

fn open(stream: &CudaStream, suffix: &str, kind: Kind) -> Domain {
    let ordinal = stream.context().ordinal();
    Domain::new(format!("cuda:{ordinal}{suffix}"), kind).with_device_index(ordinal as u32)
}

/// The tokens of slices that were turned into addresses, by address.
static GIVEN_UP: Mutex<BTreeMap<CUdeviceptr, Token>> = Mutex::new(BTreeMap::new());

pub(super) fn with_given_up<R>(work: impl FnOnce(&mut BTreeMap<CUdeviceptr, Token>) -> R) -> R {
    work(&mut GIVEN_UP.lock().unwrap_or_else(PoisonError::into_inner))
}
