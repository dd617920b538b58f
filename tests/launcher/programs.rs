//! What a launched program is left with, and what its report has.

use crate::support::{assert_says, sites_in};
use crate::{launched, script};
use memledger::report::{LeakStatus, RootKind};
use memledger::{Domain, Gauges, Kind};
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::ptr::null;
use std::sync::Mutex;

static CACHE: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

#[inline(never)]
fn lose_one() {
    std::mem::forget(black_box(vec![1u8; 12_345]));
}

pub fn loses_and_keeps() {
    std::thread::spawn(lose_one).join().unwrap();
    black_box(&CACHE).lock().unwrap().resize(1 << 20, Entry(1));
}

/// A debug build shares the code for `Vec<u64>` with a dependency, which has no debug info here.
#[derive(Clone)]
struct Entry(#[expect(dead_code)] u64);

pub fn a_rust_program_reads_as_it_would_with_the_line() {
    let run = launched("loses_and_keeps").env("MEMLEDGER_HOLDERS", "on").run().succeeded();
    let report = run.report();
    assert_eq!(
        (report.leaks.status, report.leaks.leaked_bytes()),
        (LeakStatus::Complete, Some(12_345))
    );
    assert_says(
        &run.stderr,
        &["1 block launcher::programs::lose_one at tests/launcher/programs.rs:16"],
    );
    assert_eq!(run.stderr.matches("memledger: ").count(), 1, "{}", run.stderr);
    let root = &report.roots[0];
    assert_eq!(
        (root.kind, &*root.name, root.retained_bytes),
        (RootKind::Static, "launcher::programs::CACHE", 8 << 20)
    );
    let site = &report.sites[root.holds[0].site.unwrap() as usize];
    assert_eq!(
        (&*site.domain, site.type_name.as_deref()),
        ("heap", Some("Vec<launcher::programs::Entry>"))
    );
    assert!(report.domain("malloc").is_none() && report.notes.is_empty(), "{report}");
}

#[inline(never)]
fn lose_a_token(pool: Domain) {
    std::mem::forget(pool.block(300).label("weights").track());
}

pub fn uses_hooks() {
    let gpu = Domain::new("gpu", Kind::Device);
    let pool = gpu.pool("cache");
    pool.reserve(1, 1000);
    std::thread::spawn(move || lose_a_token(pool)).join().unwrap();
    gpu.set_gauges(Gauges::new().in_use(5000));
    for _ in 0..3 {
        let (_outer, _inner) = (memledger::scope("step"), memledger::scope("forward"));
        gpu.alloc(7, 10);
        gpu.resize(7, 50);
        gpu.free(7);
        drop((gpu.track(20), black_box(vec![1u8; 400])));
        memledger::step();
    }
}

pub fn a_copy_without_the_shim_hands_its_hooks_over() {
    let run = launched("uses_hooks").run().succeeded();
    let report = run.report();
    assert_eq!((run.stderr.matches("memledger: ").count(), report.steps), (1, 3), "{}", run.stderr);
    let gpu = report.domain("gpu").unwrap();
    assert_eq!(
        (gpu.current_bytes, gpu.peak_bytes, gpu.driver.as_ref().unwrap().in_use_bytes),
        (1000, 1050, Some(5000))
    );
    assert_eq!(report.leaks.leaked_bytes(), Some(300), "{report}");
    assert_eq!(sites_in(&report, "lose_a_token")[0].domain, "gpu/cache");
    let scope =
        |domain| report.scope("step/forward", domain).map(|it| (it.calls, it.peak_bytes.unwrap()));
    assert_eq!([scope("gpu"), scope("heap")], [Some((3, 50)), Some((3, 400))]);
}

pub fn the_status_the_output_and_the_variables_stay_the_programs() {
    // The shell ends by `_exit`, and `env` is its child.
    let text = r#"program='read line; echo "$line"; env | grep -v ^_=; exit 3'
        export LD_PRELOAD=libm.so.6
        echo input | sh -c "$program" >alone || echo $?
        echo input | memledger run sh -c "$program" >launched || echo $?
        cmp alone launched
        [ -z "$(memledger run memledger run env -i env 2>/dev/null)" ]"#;
    let run = script("", text).run().succeeded();
    assert_eq!((&*run.stdout, run.report().process.at_exit), ("3\n3\n", true));
    let gated = |name| launched(name).env("MEMLEDGER_EXIT_CODE", "23").run().status.code();
    assert_eq!([gated("loses_and_keeps"), gated("closes_stderr")], [Some(23), Some(0)]);
}

pub fn signals_are_as_they_would_be() {
    let text = r#"show='grep ^Sig[IB] /proc/self/status'
        for setting in : "trap '' PIPE"; do
            eval "$setting"
            $show >alone
            for option in '' --children; do memledger run $option $show | cmp - alone; done
        done"#;
    script("", text).run().succeeded();
    for option in ["", "--children"] {
        let mut started =
            script("", &format!("exec memledger run {option} sh -c 'echo ready; exec sleep 170'"))
                .start();
        started.signal(libc::SIGTERM);
        assert_eq!(started.wait().status.signal(), Some(libc::SIGTERM));
    }
}

pub fn exec_is_followed_and_children_are_left_alone() {
    let text = r#"mkdir inner
        memledger run sh -c '"$0"; cd inner; exec env -i TEST_PROGRAM=loses_and_keeps "$0"' "$1""#;
    let run = script("loses_and_keeps", text).run().succeeded();
    assert_eq!(run.stderr.matches("Leaked ").count(), 1, "{}", run.stderr);
    assert_eq!(run.report().leaks.leaked_bytes(), Some(12_345));
}

pub fn becomes_a_shell() {
    let ([shell, option, text], end) =
        ([c"/bin/sh", c"-c", c"echo $# $6 $WORD"].map(|it| it.as_ptr()), null::<u8>());
    let (x, variables) = (c"x".as_ptr(), [c"WORD=given".as_ptr(), null()]);
    // SAFETY: each list is of C strings, and ends in null.
    unsafe {
        assert_eq!(libc::execl(c"/absent".as_ptr(), shell, end), -1);
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOENT));
        match &*std::env::var("WORD").unwrap() {
            "execl" => libc::execl(shell, shell, option, text, x, x, x, x, x, x, option, end),
            "execlp" => libc::execlp(c"sh".as_ptr(), shell, option, text, x, x, end),
            _ => libc::execle(
                shell,
                shell,
                option,
                text,
                x,
                x,
                x,
                x,
                x,
                x,
                x,
                end,
                variables.as_ptr(),
            ),
        };
    }
}

pub fn each_form_of_exec_keeps_its_arguments() {
    for (form, output) in
        [("execl", "6 -c execl\n"), ("execlp", "1 execlp\n"), ("execle", "6 x given\n")]
    {
        let run = launched("becomes_a_shell").env("WORD", form).run().succeeded();
        assert_eq!(run.stdout, output);
        assert!(run.report().process.program.unwrap().ends_with("sh"));
    }
}

pub fn children_get_one_merged_report() {
    let text = r#"exec memledger run --children sh -c '"$0"; "$0"; exit $STATUS' "$1""#;
    for (status, expected) in [("0", 23), ("5", 5)] {
        let run = script("loses_and_keeps", text)
            .env("STATUS", status)
            .env("MEMLEDGER_EXIT_CODE", "23")
            .run();
        assert_eq!(
            (run.status.code(), run.stderr.matches("Leaked ").count()),
            (Some(expected), 1),
            "{}",
            run.stderr
        );
        let leaked: Vec<_> =
            run.report().members.iter().map(|it| it.leaked_bytes.unwrap()).collect();
        assert_eq!(leaked.iter().filter(|&&it| it == 12_345).count(), 2, "{leaked:?}");
        assert_eq!(leaked.len(), 3);
    }
}

pub fn a_child_without_a_report_leaves_the_verdict_open() {
    let run = script("", r#"memledger run --children sh -c 'sh -c "kill -KILL \$\$"; true'"#)
        .run()
        .succeeded();
    assert_says(&run.stderr, &["Leak check incomplete: no report at exit came from"]);
    assert!(!run.stderr.contains("no leaks"));
}

pub fn closes_stderr() {
    // SAFETY: nothing else uses the descriptor.
    unsafe { libc::close(2) };
    std::io::Write::write_all(
        &mut memledger::keep_forever(std::fs::File::create("data").unwrap()),
        b"mine",
    )
    .unwrap();
}

pub fn the_summary_outlasts_a_closed_stderr() {
    let run =
        script("closes_stderr", r#"memledger run "$1" 2>&1 | cat; cat data"#).run().succeeded();
    assert!(run.stdout.contains("no leaks") && run.stdout.ends_with("\nmine"), "{}", run.stdout);
}

/// It frees far more small blocks than a thread's cache takes, and each has pointed to the lost one.
pub fn frees_into_fastbins() {
    let work = || {
        let lost = black_box(vec![1u8; 777]).leak().as_ptr().addr();
        let blocks: Vec<_> = (0..5000).map(|_| black_box(Box::new([lost; 5]))).collect();
        memledger::keep_forever(
            blocks.into_iter().step_by(50).map(|_| Box::new([0_usize; 5])).collect::<Vec<_>>(),
        );
    };
    std::thread::spawn(work).join().unwrap();
}

pub fn freed_chunks_hide_no_leak() {
    let report = launched("frees_into_fastbins").run().succeeded().report();
    assert_eq!((report.leaks.leaked_bytes(), &report.notes[..]), (Some(777), &[][..]), "{report}");
}

pub fn what_cannot_be_tracked_is_refused_with_its_cause() {
    for (text, cause) in [
        ("cp /bin/true own; chmod u+s own; memledger run ./own", "\"./own\" is setuid"),
        (
            "cp /bin/true own; chmod g+s own; echo '#! ./own' >s; chmod +x s; memledger run ./s",
            "\"./own\" is setgid",
        ),
        ("memledger run absent", "no program \"absent\" on PATH"),
        ("memledger run ./absent", "cannot run \"./absent\": No such file"),
        ("cp $(which memledger) .; ./memledger run true", "memledger-preload\" is missing"),
        ("cargo-memledger memledger build", "expected run, test, bench"),
        ("memledger-preload", "It is no command"),
    ] {
        let run = script("", text).run();
        assert_eq!(run.status.code(), Some(2), "{text}: {}", run.stderr);
        assert_says(&run.stderr, &[cause]);
    }
}
