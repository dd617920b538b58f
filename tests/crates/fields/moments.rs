//! Fields at the peak, at the end, as they grow, and between two reports.

use crate::support::{assert_says, program};
use crate::{KIB, block, elsewhere};
use memledger::report::When;
use std::hint::black_box;
use std::sync::Mutex;

struct Server {
    requests: Vec<Vec<u8>>,
    audit: Vec<Vec<u8>>,
}

static SERVER: Mutex<Server> = Mutex::new(Server { requests: Vec::new(), audit: Vec::new() });

fn change(work: impl FnOnce(&mut Server) + Send) {
    elsewhere(|| work(&mut black_box(&SERVER).lock().unwrap()));
}

pub fn changes_hands() {
    change(|server| server.requests.push(block(8192)));
    memledger::step();
    change(|server| (server.requests, server.audit) = (Vec::new(), vec![block(1024)]));
}

pub fn the_peak_and_the_end_each_have_their_fields() {
    let run = program("changes_hands").env("MEMLEDGER_HOLDERS", "on").run().succeeded();
    let report = run.report();
    let elements =
        report.fields.iter().filter(|it| it.path.contains("SERVER.") && it.path.ends_with("[]"));
    let found =
        Vec::from_iter(elements.map(|it| (it.moment, &*it.path, it.retained_bytes as usize / KIB)));
    assert_eq!(
        found,
        [
            (When::Peak, "app::moments::SERVER.requests[]", 8192),
            (When::Now, "app::moments::SERVER.audit[]", 1024)
        ]
    );
    assert_says(
        &run.stderr,
        &[
            "8.0 MiB app::moments::SERVER.requests",
            "Holders now:",
            "1.0 MiB app::moments::SERVER.audit",
        ],
    );
}

pub fn grows_in_a_field() {
    for _ in 0..30 {
        change(|server| server.audit.push(block(256)));
        memledger::step();
    }
}

pub fn growth_names_the_field() {
    let run = program("grows_in_a_field").env("MEMLEDGER_HOLDERS", "on").run().succeeded();
    assert_says(&run.stderr, &["Growing:", "held by app::moments::SERVER.audit"]);
}

pub fn a_diff_names_the_fields_that_changed() {
    change(|server| server.requests.push(block(1024)));
    let before = memledger::holders();
    change(|server| server.audit = std::mem::take(&mut server.requests));
    let diff = memledger::holders().diff(&before);
    assert_says(
        &diff.to_string(),
        &["+1.0 MiB app::moments::SERVER.audit", "-1.0 MiB app::moments::SERVER.requests"],
    );
}
