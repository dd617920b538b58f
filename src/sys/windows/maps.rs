//! The process's address space.

pub use crate::sys::mapping::{Backing, Mapping};

use super::memory::region_at;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_IMAGE, MEM_PRIVATE, MEMORY_BASIC_INFORMATION, PAGE_EXECUTE_READ,
    PAGE_EXECUTE_READWRITE, PAGE_EXECUTE_WRITECOPY, PAGE_READONLY, PAGE_READWRITE, PAGE_WRITECOPY,
};
use windows_sys::Win32::System::ProcessStatus::K32GetMappedFileNameW;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

const WRITABLE: [u32; 4] =
    [PAGE_READWRITE, PAGE_WRITECOPY, PAGE_EXECUTE_READWRITE, PAGE_EXECUTE_WRITECOPY];

/// False for guard pages, which a read would disarm, and for uncached memory, which is a device's.
pub(super) fn can_read(region: &MEMORY_BASIC_INFORMATION) -> bool {
    region.State == MEM_COMMIT
        && WRITABLE
            .iter()
            .chain(&[PAGE_READONLY, PAGE_EXECUTE_READ])
            .any(|&it| it == region.Protect)
}

/// False for a view that only the paging file backs, which is how anonymous memory is mapped.
fn has_file(address: usize) -> bool {
    let mut name = [0; 260];
    // SAFETY: the size is that of the array. A longer name is cut.
    unsafe {
        let length = name.len() as u32;
        K32GetMappedFileNameW(GetCurrentProcess(), address as _, name.as_mut_ptr(), length) != 0
    }
}

/// Calls `visit` on each committed region in address order, without allocating.
pub fn each_mapping(_in_detail: bool, mut visit: impl FnMut(Mapping)) -> bool {
    let mut address = 0;
    while let Some(region) = region_at(address) {
        let range = address..address + region.RegionSize;
        let (readable, writable) = (can_read(&region), WRITABLE.contains(&region.Protect));
        address = range.end;
        let backing = match region.Type {
            _ if region.State != MEM_COMMIT => continue,
            MEM_PRIVATE => Backing::Anonymous,
            MEM_IMAGE => Backing::PrivateFile,
            _ if writable && readable && !has_file(range.start) => Backing::SharedMemory,
            _ => Backing::Foreign,
        };
        visit(Mapping {
            range,
            backing,
            readable,
            writable,
            executable: region.Protect == PAGE_EXECUTE_READ,
            is_program_break: false,
            unreserved: false,
            has_pager: false,
            is_not_inherited: false,
            has_huge_pages: false,
            may_be_written: writable || backing == Backing::Anonymous,
            resident_bytes: 0,
        });
    }
    address > 0
}
