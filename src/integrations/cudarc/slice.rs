//! Lets a tracked slice go wherever cudarc takes the plain one.

use super::stream::{TrackedStream, with_given_up};
use crate::Tracked;
use crate::capture::wrappers;
use cudarc::driver::sys::CUdeviceptr;
use cudarc::driver::{
    CudaSlice, CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, DriverError,
    HostSlice, LaunchArgs, PinnedHostSlice, PushKernelArg, SyncOnDrop, UnifiedSlice,
};
use std::sync::Arc;

impl<T> Tracked<CudaSlice<T>> {
    /// [`CudaSlice::leak`]. The block stays live, and counts as reachable, until
    /// [`TrackedStream::upgrade_device_ptr`] makes it a slice again.
    pub fn leak(self) -> CUdeviceptr {
        let (slice, token) = Self::into_parts(self);
        let address = slice.leak();
        // Capture finds the address itself, and must not find it here.
        if !wrappers::sees_cuda() {
            with_given_up(|tokens| tokens.insert(address, token));
        }
        address
    }
}

impl<T: DeviceRepr> Tracked<CudaSlice<T>> {
    /// Copies the slice into a new allocation, which is tracked too.
    pub fn try_clone(&self) -> Result<Self, DriverError> {
        TrackedStream::new(Arc::clone(self.stream())).clone_dtod(self)
    }
}

/// Without this, `clone` would deref to the inner slice's and make an untracked allocation.
impl<T: DeviceRepr> Clone for Tracked<CudaSlice<T>> {
    fn clone(&self) -> Self {
        self.try_clone().expect("the slice could not be copied")
    }
}

macro_rules! on_device {
    ($($slice:ident),*) => {$(
        impl<T> DeviceSlice<T> for Tracked<$slice<T>> {
            fn len(&self) -> usize {
                DeviceSlice::len(&**self)
            }

            fn stream(&self) -> &Arc<CudaStream> {
                DeviceSlice::stream(&**self)
            }
        }

        impl<T> DevicePtr<T> for Tracked<$slice<T>> {
            fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (**self).device_ptr(stream)
            }
        }

        impl<T> DevicePtrMut<T> for Tracked<$slice<T>> {
            fn device_ptr_mut<'a>(
                &'a mut self,
                stream: &'a CudaStream,
            ) -> (CUdeviceptr, SyncOnDrop<'a>) {
                (**self).device_ptr_mut(stream)
            }
        }

        // SAFETY: delegates to cudarc's implementation for the inner slice.
        unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b Tracked<$slice<T>>> for LaunchArgs<'a> {
            fn arg(&mut self, slice: &'b Tracked<$slice<T>>) -> &mut Self {
                self.arg(&**slice)
            }
        }

        // SAFETY: as above.
        unsafe impl<'a, 'b: 'a, T> PushKernelArg<&'b mut Tracked<$slice<T>>> for LaunchArgs<'a> {
            fn arg(&mut self, slice: &'b mut Tracked<$slice<T>>) -> &mut Self {
                self.arg(&mut **slice)
            }
        }
    )*};
}

macro_rules! on_host {
    ($($slice:ident),*) => {$(
        impl<T> HostSlice<T> for Tracked<$slice<T>> {
            fn len(&self) -> usize {
                HostSlice::len(&**self)
            }

            unsafe fn stream_synced_slice<'a>(
                &'a self,
                stream: &'a CudaStream,
            ) -> (&'a [T], SyncOnDrop<'a>) {
                // SAFETY: the caller upholds the inner method's contract.
                unsafe { (**self).stream_synced_slice(stream) }
            }

            unsafe fn stream_synced_mut_slice<'a>(
                &'a mut self,
                stream: &'a CudaStream,
            ) -> (&'a mut [T], SyncOnDrop<'a>) {
                // SAFETY: the caller upholds the inner method's contract.
                unsafe { (**self).stream_synced_mut_slice(stream) }
            }
        }
    )*};
}

on_device!(CudaSlice, UnifiedSlice);
on_host!(PinnedHostSlice, UnifiedSlice);
