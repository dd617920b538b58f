//! Words that the program has given the kernel to keep, and will get back. Nothing here allocates.

#![deny(unsafe_code)]

use super::proc_file::{each_descriptor, each_line, each_line_at, field, number, words};
use crate::sys::mapping::Rings;

fn each_line_about(kind: &[u8], mut visit: impl FnMut(&[u8])) {
    each_descriptor(|descriptor, target| {
        if target == kind {
            each_line_at(format_args!("/proc/thread-self/fdinfo/{descriptor}"), &mut visit);
        }
    });
}

/// Calls `visit` with the user data of each epoll entry, and the value of each timer.
pub fn each(mut visit: impl FnMut(usize)) {
    let mut visit_hex = |digits: Option<&[u8]>| {
        if let Some(word) = digits.and_then(|digits| number(digits, 16)) {
            visit(word as usize);
        }
    };
    // `tfd: 3 events: 19 data: 7fffb0341dd0 pos:0`
    each_line_about(b"anon_inode:[eventpoll]", |line| {
        visit_hex(words(line).skip_while(|word| *word != b"data:").nth(1));
    });
    // `signal: 14/00007fffb0341dd0`
    each_line(c"/proc/self/timers", |line| {
        let signal = line.strip_prefix(b"signal:");
        visit_hex(signal.and_then(|rest| rest.split(|&byte| byte == b'/').nth(1)));
    });
}

pub fn rings() -> Rings {
    let mut worst = Rings::Idle;
    each_descriptor(|descriptor, target| {
        if target == b"anon_inode:[io_uring]" {
            worst = worst.max(ring(descriptor));
        }
    });
    worst
}

fn ring(descriptor: i32) -> Rings {
    let (mut mask, mut queued, mut taken, mut polls) = (None, None, None, false);
    each_line_at(format_args!("/proc/thread-self/fdinfo/{descriptor}"), |line| {
        mask = mask.or(field(line, "SqMask:", 16));
        queued = queued.or(field(line, "SqTail:", 10));
        taken = taken.or(field(line, "CqHead:", 10));
        // A request that gives many results is listed for as long as it waits.
        polls |= line.starts_with(b"  op=");
    });
    // Linux shows the counts since 5.16.
    match (mask, queued) {
        (_, Some(_)) if queued == taken && !polls => Rings::Idle,
        (Some(mask), Some(queued)) if queued <= mask + 1 => Rings::Busy,
        _ => Rings::Wrapped,
    }
}
