//! Ordering, grouping and adding up rows.

use std::cmp::Ordering;

/// A stable sort that all callers share. std's is compiled anew for each, which slows the build.
pub trait OrderBy<T> {
    fn order_by<K: Ord>(&mut self, key: impl FnMut(&T) -> K);
}

impl<T> OrderBy<T> for [T] {
    fn order_by<K: Ord>(&mut self, mut key: impl FnMut(&T) -> K) {
        let mut keys = Vec::with_capacity(self.len());
        for item in &*self {
            keys.push(key(item));
        }
        arrange(self, &order_of(keys.len(), &|a, b| keys[a].cmp(&keys[b])));
    }
}

/// For each place in turn, the place to swap it with.
fn order_of(count: usize, compare: &dyn Fn(usize, usize) -> Ordering) -> Vec<usize> {
    let mut sources = Vec::from_iter(0..count);
    sources.sort_by(|&a, &b| compare(a, b));
    for place in 0..count {
        // An item before this place has been swapped away already.
        while sources[place] < place {
            sources[place] = sources[sources[place]];
        }
    }
    sources
}

fn arrange<T>(items: &mut [T], swaps: &[usize]) {
    for (place, &source) in swaps.iter().enumerate() {
        items.swap(place, source);
    }
}

/// Each key in ascending order, with its values in the order given. A `BTreeMap` would take 30 kB of
/// code at each place that used it.
pub fn grouped<K: Ord, V>(mut pairs: Vec<(K, V)>) -> Vec<(K, Vec<V>)> {
    let swaps = order_of(pairs.len(), &|a, b| pairs[a].0.cmp(&pairs[b].0));
    arrange(&mut pairs, &swaps);
    let mut groups: Vec<(K, Vec<V>)> = Vec::new();
    for (key, value) in pairs {
        match groups.last_mut() {
            Some((last, values)) if *last == key => values.push(value),
            _ => groups.push((key, vec![value])),
        }
    }
    groups
}

/// A saturating sum, since a loaded report may hold any values.
pub fn sum(figures: impl IntoIterator<Item = u64>) -> u64 {
    figures.into_iter().fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_is_that_of_stds_stable_sort() {
        for count in 0..200 {
            let mut found =
                Vec::from_iter((0..count).map(|it| (crate::hash::mix(count + it) % 17, it)));
            let mut expected = found.clone();
            expected.sort_by_key(|it| it.0);
            found.order_by(|it| it.0);
            assert_eq!(found, expected);
        }
    }
}
