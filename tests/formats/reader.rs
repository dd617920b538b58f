//! Seeded properties: whatever a file holds, it is read or refused, and every format survives it.

use crate::fixtures;

use fixtures::{V1, forgeries, trainer, written};
use memledger::{Format, Report};
use proptest::prelude::*;
use proptest::sample::Index;

proptest! {
    #![proptest_config(fixtures::seeded(256))]

    #[test]
    fn forged_figures_and_names_round_trip_and_render(json in forgeries()) {
        let report = Report::read(json.as_bytes()).unwrap();
        prop_assert_eq!(&Report::read(&written(&report, Format::Json)[..]).unwrap(), &report);
        let show = memledger::Show::new().reachable(true).churn(true).crates(true).types(true);
        let diff = report.diff(&trainer());
        let mut lines = [report.summary(show), diff.to_string(), diff.churn_summary()].concat();
        if cfg!(feature = "formats") {
            for format in [Format::Folded, Format::Csv, Format::EventsCsv] {
                lines += &fixtures::text(&report, format);
            }
            for format in [Format::Dhat, Format::Trace] {
                prop_assert!(serde_json::from_slice::<serde_json::Value>(&written(&report, format)).is_ok());
            }
            prop_assert!(written(&report, Format::Pprof).starts_with(b"\x1f\x8b"));
            prop_assert_eq!(fixtures::text(&report, Format::Html).matches("</script").count(), 2);
        }
        prop_assert!(!lines.contains(|c: char| c.is_control() && c != '\n'));
    }

    #[test]
    fn every_finite_float_round_trips(bits: u64) {
        prop_assume!(f64::from_bits(bits).is_finite());
        let mut report = trainer();
        report.timeline.series[0].variance_bytes_squared = f64::from_bits(bits);
        prop_assert_eq!(Report::read(&written(&report, Format::Json)[..]).unwrap(), report);
    }

    #[test]
    fn a_report_cut_anywhere_is_called_cut_short(at in 1..V1.trim_end().len()) {
        let error = Report::read(&V1.as_bytes()[..at]).unwrap_err().to_string();
        prop_assert!(error.contains("cut short"), "{}", error);
    }

    #[test]
    fn a_report_that_lacks_a_quote_is_called_damaged(at: Index) {
        let quotes: Vec<_> = V1.match_indices('"').map(|(at, _)| at).collect();
        let mut text = V1.to_owned();
        text.remove(*at.get(&quotes[..quotes.len() - 2]));
        let error = Report::read(text.as_bytes()).unwrap_err().to_string();
        prop_assert!(error.contains("damaged") && error.contains("at line"), "{}", error);
    }

    #[test]
    fn damaged_bytes_give_a_report_or_one_line(damage in prop::collection::vec(any::<(Index, u8)>(), 1..4)) {
        let mut raw = V1.as_bytes().to_vec();
        for (at, byte) in damage {
            *at.get_mut(&mut raw) = byte;
        }
        match Report::read(&raw[..]) {
            Ok(report) => prop_assert!(report.to_string().starts_with("memledger:")),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}
