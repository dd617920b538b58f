//! Looking for addresses that a call leaves on the dead stack, where a later frame would cover them
//! and so hide a leak.

const DEAD_WORDS: usize = 8 << 10;

/// A call that returns an address, inverted. It is given what the call before it returned.
pub type Call = (&'static str, fn(usize) -> usize);

/// Runs the call on a zeroed stack. Returns its result, and how many bytes down the deepest copy lies.
#[inline(never)]
fn run(call: &Call, before: usize) -> (usize, Option<usize>) {
    extern "C" fn enter(call: &Call, before: usize) -> usize {
        call.1(before)
    }
    let mut dead = vec![0usize; DEAD_WORDS];
    let inverted: usize;
    // SAFETY: the stack below the pointer is free, and the vector has room for the copy.
    unsafe {
        std::arch::asm!(
            "lea rdi, [rsp - {bytes}]", "mov ecx, {words}", "xor eax, eax", "rep stosq",
            "mov rdi, r13", "mov rsi, r12", "call {enter}", "mov r12, rax",
            "lea rsi, [rsp - {bytes}]", "mov rdi, r14", "mov ecx, {words}", "rep movsq",
            bytes = const 8 * DEAD_WORDS, words = const DEAD_WORDS, enter = sym enter,
            inout("r12") before => inverted, in("r13") call, in("r14") dead.as_mut_ptr(),
            clobber_abi("C"),
        );
    }
    let deepest = dead.iter().position(|&word| !word == inverted);
    (inverted, deepest.map(|index| 8 * (DEAD_WORDS - index)))
}

/// Repeats the calls in order. An unoptimised caller has copies of its own, within `callers_bytes`.
#[track_caller]
pub fn assert_none(calls: &[Call], callers_bytes: usize) {
    let allowed = if cfg!(optimised) { 0 } else { callers_bytes };
    let spill: Call = ("a call that spills", |_| !std::hint::black_box([0x7654_3210; 200])[0]);
    assert!(run(&spill, 0).1 > Some(callers_bytes));
    // The first round fills the C library's caches. Without those, it leaves copies of its own.
    for round in 0..100 {
        let mut before = 0;
        for call in calls {
            let (result, depth) = run(call, before);
            let is_clean = round == 0 || depth.is_none_or(|depth| depth <= allowed);
            assert!(is_clean, "{} left a copy {depth:?} bytes down, in round {round}", call.0);
            before = result;
        }
    }
}
