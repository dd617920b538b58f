//! Choosing the sites that a report lists, when there are too many.

use crate::order::OrderBy;
use std::cmp::Reverse;

/// Whether each row is among the `limit` that are kept. Each measure picks its largest in turn.
pub fn keep<const MEASURES: usize>(rows: &[[i64; MEASURES]], limit: usize) -> Vec<bool> {
    let mut rankings: [_; MEASURES] = std::array::from_fn(|measure| {
        let mut order: Vec<_> = (0..rows.len()).filter(|&row| rows[row][measure] > 0).collect();
        let key = |&row: &usize| (Reverse(rows[row][measure]), row);
        if order.len() > limit {
            order.select_nth_unstable_by_key(limit, key);
            order.truncate(limit);
        }
        order.order_by(key);
        order.into_iter()
    });
    let (mut is_kept, mut room) = (vec![false; rows.len()], limit);
    for turn in 0..limit * MEASURES {
        if room > 0
            && let Some(row) = rankings[turn % MEASURES].find(|&row| !is_kept[row])
        {
            (is_kept[row], room) = (true, room - 1);
        }
    }
    is_kept
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_measure_keeps_its_largest() {
        let rows = [[9, 0], [8, 0], [7, 0], [1, 5], [2, 0]];
        assert_eq!(super::keep(&rows, 3), [true, true, false, true, false]);
        assert_eq!(super::keep(&rows, 4), [true, true, true, true, false]);
    }
}
