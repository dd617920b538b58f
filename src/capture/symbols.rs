//! The symbols that `install!` defines in the program.
//!
//! They are weak, so that a program with a definition of its own still links, and keeps that one.
//! Each is a jump, which leaves no frame. An unoptimised build goes by way of `call_and_wipe`.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// What a symbol that shares its function with others passes as the sixth argument.
#[derive(Debug)]
#[repr(C)]
pub struct Symbol {
    /// The real function, once it has been looked up.
    next: AtomicPtr<c_void>,
    name: *const c_char,
    /// For a C++ operator: the operator that the standard defines it by, and capture's own stub for that.
    pub base: [*const c_void; 2],
}

impl Symbol {
    pub fn name(&self) -> &CStr {
        // SAFETY: the macro below made it a C string.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// The function that `find` gives for its name. Once that is not null, it is kept.
    #[inline(always)]
    pub fn next(&self, find: impl FnOnce(&CStr) -> *mut c_void) -> *mut c_void {
        if self.next.load(Relaxed).is_null() {
            self.next.store(find(self.name()), Relaxed);
        }
        self.next.load(Relaxed)
    }
}

#[cfg(target_arch = "x86_64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __instruction {
    (jump) => {
        "jmp {function}"
    };
    (jump_and_wipe) => {
        "mov r11, [rip + {function}@GOTPCREL]\n jmp {wiping}"
    };
    (pass_symbol) => {
        "lea r9, [rip + 2f]"
    };
}

#[cfg(target_arch = "aarch64")]
#[doc(hidden)]
#[macro_export]
macro_rules! __instruction {
    (jump) => {
        "b {function}"
    };
    (jump_and_wipe) => {
        "adrp x9, :got:{function}\n ldr x9, [x9, :got_lo12:{function}]\n b {wiping}"
    };
    (pass_symbol) => {
        "adrp x5, 2f\n add x5, x5, :lo12:2f"
    };
}

#[cfg(optimised)]
#[doc(hidden)]
#[macro_export]
macro_rules! __enter {
    () => {
        $crate::__instruction!(jump)
    };
}

#[cfg(not(optimised))]
#[doc(hidden)]
#[macro_export]
macro_rules! __enter {
    () => {
        $crate::__instruction!(jump_and_wipe)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __define_symbols {
    (@start $name:ident) => {
        ::core::concat!(
            ".pushsection .text.memledger_", ::core::stringify!($name), ",\"ax\",%progbits\n",
            ".balign 16\n",
            ".weak ", ::core::stringify!($name), "\n",
            ".type ", ::core::stringify!($name), ",%function\n",
            ::core::stringify!($name), ":\n",
        )
    };
    (@jump $name:ident $function:path) => {
        ::core::arch::global_asm!(
            $crate::__define_symbols!(@start $name), $crate::__instruction!(jump), ".popsection",
            function = sym $function,
        );
    };
    (@plain $module:ident: $($name:ident)*) => {$(
        ::core::arch::global_asm!(
            $crate::__define_symbols!(@start $name),
            $crate::__enter!(),
            ".popsection /* {wiping} */",
            function = sym $crate::__private::$module::$name,
            wiping = sym $crate::__private::call_and_wipe,
        );
    )*};
    // The first name is the base of the others.
    (@shared $function:ident $is_aligned:literal: $base:ident $($name:ident)*) => {
        $crate::__define_symbols!(@each $function $is_aligned $base: $base $($name)*);
    };
    (@each $function:ident $is_aligned:literal $base:ident: $($name:ident)*) => {
        ::core::arch::global_asm!(
            $(
                $crate::__define_symbols!(@start $name),
                ::core::concat!("memledger_own_", ::core::stringify!($name), ":"),
                $crate::__instruction!(pass_symbol),
                $crate::__enter!(),
                ".popsection /* {wiping} */",
                ::core::concat!(".pushsection .data.memledger_", ::core::stringify!($name), ",\"aw\""),
                ".balign 8",
                ::core::concat!(
                    "2: .8byte 0, 3f, ", ::core::stringify!($base),
                    ", memledger_own_", ::core::stringify!($base)
                ),
                ::core::concat!("3: .asciz \"", ::core::stringify!($name), "\""),
                ".popsection",
            )*
            function = sym $crate::__private::cpp::$function::<$is_aligned>,
            wiping = sym $crate::__private::call_and_wipe,
        );
    };
    // It tells its caller by the return address.
    (dlsym) => {
$crate::__define_symbols!(@jump dlsym $crate::__private::lookup::dlsym);
    };
    (malloc) => {
        $crate::__define_symbols!(@plain malloc: malloc calloc realloc reallocarray free free_sized
            free_aligned_sized posix_memalign aligned_alloc memalign valloc pvalloc malloc_usable_size);
        $crate::__define_symbols!(@shared new false: _Znwm _Znam _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t);
        $crate::__define_symbols!(@shared new true: _ZnwmSt11align_val_t _ZnamSt11align_val_t
            _ZnwmSt11align_val_tRKSt9nothrow_t _ZnamSt11align_val_tRKSt9nothrow_t);
        $crate::__define_symbols!(@shared delete false: _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm
            _ZdlPvRKSt9nothrow_t _ZdaPvRKSt9nothrow_t);
        $crate::__define_symbols!(@shared delete true: _ZdlPvSt11align_val_t _ZdaPvSt11align_val_t
            _ZdlPvmSt11align_val_t _ZdaPvmSt11align_val_t _ZdlPvSt11align_val_tRKSt9nothrow_t
            _ZdaPvSt11align_val_tRKSt9nothrow_t);
    };
    (mmap) => {
        $crate::__define_symbols!(@plain mmap: mmap mmap64 munmap mremap mprotect);
    };
    // The drivers' functions get no symbols: a linker would drop a library whose only imports those were.
    ($other:ident) => {};
}
