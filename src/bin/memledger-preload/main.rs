//! The tracker as a shared library, which `memledger run` puts into a program through `LD_PRELOAD`.

#![cfg_attr(has_launcher, no_main)]

#[cfg(has_launcher)]
mod library {
    use memledger::__define_symbols;
    use memledger::__private::launcher::{self, exec, guests, stderr, threads};

    memledger::install!(capture = all);

    #[used]
    #[unsafe(link_section = ".init_array")]
    static BEFORE_MAIN: extern "C" fn() = launcher::before_main;

    macro_rules! define {
        ($($module:ident: $($name:ident)*;)*) => {$($(__define_symbols!(@jump $name $module::$name);)*)*};
    }

    define! {
        exec: execl execle execlp execv execve execvp execvpe fexecve;
        launcher: _exit _Exit quick_exit;
        guests: memledger_launcher_call_1 memledger_launcher_malloc memledger_launcher_next;
        stderr: close fclose;
        threads: pthread_create pthread_setname_np;
    }

    // That this name is defined tells the tracker what it lives in.
    __define_symbols!(@jump memledger_is_launcher launcher::before_main);

    const MESSAGE: &str = "This is the library that `memledger run` preloads. It is no command.\n";
    static TEXT: [u8; MESSAGE.len()] = *MESSAGE.as_bytes().first_chunk().unwrap();

    // Someone who runs the file gets no loader, so this makes its two system calls by itself.
    #[cfg(target_arch = "x86_64")]
    std::arch::global_asm!(
        ".globl memledger_entry; memledger_entry:",
        "mov eax, 1; mov edi, 2; lea rsi, [rip + {text}]; mov edx, {bytes}; syscall",
        "mov eax, 231; syscall",
        text = sym TEXT,
        bytes = const MESSAGE.len(),
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::global_asm!(
        ".globl memledger_entry; memledger_entry:",
        "mov x8, #64; mov x0, #2; adrp x1, {text}; add x1, x1, :lo12:{text}; mov x2, #{bytes}; svc #0",
        "mov x8, #94; mov x0, #2; svc #0",
        text = sym TEXT,
        bytes = const MESSAGE.len(),
    );
}

#[cfg(not(has_launcher))]
fn main() -> std::process::ExitCode {
    eprintln!("`memledger run` needs Linux with glibc. This file is of no use here.");
    2.into()
}
