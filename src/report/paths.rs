//! Rust's paths, which legacy and v0 mangling spell differently.

/// The crates of the standard library.
pub const STD: [&str; 3] = ["std", "core", "alloc"];

/// The length of the `<..>` that `text` starts with, if it is closed.
fn bracketed(text: &str) -> Option<usize> {
    let mut depth = 0;
    let closes = |&(at, c): &(usize, char)| {
        depth += i32::from(c == '<') - i32::from(c == '>' && !text[..at].ends_with('-'));
        depth == 0
    };
    text.starts_with('<').then(|| text.char_indices().find(closes).map(|(at, _)| at + 1))?
}

/// Splits `text` at each `separator` that is not inside brackets.
pub fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let (mut pieces, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, c) in text.char_indices() {
        if depth == 0 && at >= start && text[at..].starts_with(separator) {
            pieces.push(&text[start..at]);
            start = at + separator.len();
        }
        let closes = ")]}".contains(c) || c == '>' && !text[..at].ends_with('-');
        depth += i32::from("<([{".contains(c)) - i32::from(closes);
    }
    pieces.push(&text[start..]);
    pieces
}

/// `new<A, B>` as `new` and `[A, B]`.
pub fn generic_arguments(name: &str) -> (&str, Vec<&str>) {
    let parts = name.strip_suffix('>').and_then(|rest| rest.split_once('<'));
    parts.map_or((name, Vec::new()), |(base, arguments)| (base, split(arguments, ", ")))
}

/// Spells a method of v0's as legacy mangling does: `<app::Cache>::fill` as `app::Cache::fill`. It may be
/// a pattern, with `^` before it.
pub fn tidy(name: &str) -> String {
    if let Some(rest) = name.strip_prefix('^') {
        return format!("^{}", tidy(rest.trim_start_matches('^')));
    }
    match bracketed(name).map(|end| (&name[1..end - 1], &name[end..])) {
        Some((owner, rest))
            if owner.starts_with(char::is_alphabetic) && split(owner, " ").len() == 1 =>
        {
            format!("{owner}{rest}")
        }
        _ => name.into(),
    }
}

/// The spelling that is the same under either mangling: no generic arguments, and `{{closure}}`.
pub fn plain(name: &str) -> String {
    // Legacy mangling writes `module::<impl Trait for Type>::method` if the type is from elsewhere.
    let block = name.find("<impl ").and_then(|at| Some((at, at + bracketed(&name[at..])?)));
    let moved = block.map(|(at, end)| match split(&name[at + 6..end - 1], " for ")[..] {
        [implemented, owner] => format!("<{owner} as {implemented}>{}", &name[end..]),
        _ => format!("<{}>{}", &name[at + 6..end - 1], &name[end..]),
    });
    let name = tidy(moved.as_deref().unwrap_or(name));
    let (mut plain, mut rest) = (String::new(), name.as_str());
    while let Some(c) = rest.chars().next() {
        let follows_a_name = plain.ends_with(|c: char| c.is_alphanumeric() || "_:".contains(c));
        let is_closure = ["{closure#", "{async_"].iter().any(|start| rest.starts_with(start));
        let taken = if follows_a_name && let Some(end) = bracketed(rest) {
            plain.truncate(plain.trim_end_matches(':').len());
            end
        } else if let Some(end) = is_closure.then(|| rest.find('}')).flatten() {
            plain += "{{closure}}";
            end + 1
        } else {
            plain.push(c);
            c.len_utf8()
        };
        rest = &rest[taken..];
    }
    plain
}

/// `name` without the modules before each path that `is_dropped` picks by its crate.
pub fn without_modules(name: &str, is_dropped: impl Fn(&str) -> bool) -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || "_:{}#".contains(c);
    let pieces = name.split_inclusive(|c| !is_in_path(c)).map(|piece| {
        // A closure or future has no name but that of its function.
        let named = piece.find("::{").map_or(piece, |end| &piece[..end]);
        match (named.split_once("::"), named.rfind("::")) {
            (Some((first, _)), Some(last)) if !first.is_empty() && is_dropped(first) => {
                &piece[last + 2..]
            }
            _ => piece,
        }
    });
    pieces.collect()
}

/// `fill`, for `app::Cache<u8>::fill::<u8>::{{closure}}`.
pub fn last_name(function: &str) -> &str {
    let (mut depth, mut end) = (0, function.len());
    for (at, byte) in function.bytes().enumerate().rev() {
        match byte {
            b'>' if function[..at].ends_with('-') => {}
            b'>' | b'}' | b')' => depth += 1,
            b'<' | b'{' | b'(' => (depth, end) = (depth - 1, at),
            b':' if depth == 0 && at + 1 < end => return &function[at + 1..end],
            b':' if depth == 0 => end = at,
            _ => {}
        }
    }
    &function[..end]
}

/// The crate that a function's path names: that of its type or, if that is std's, of its trait.
pub fn crate_of(function: &str) -> Option<&str> {
    fn first_in(path: &str) -> Option<&str> {
        let (before, _) = path.split_once("::")?;
        let name = before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next();
        // A method of a primitive type, such as `<[u8]>::to_vec`, names none.
        Some(name.filter(|name| !name.is_empty()).unwrap_or("core"))
    }
    let first = first_in(function)?;
    let owner = bracketed(function).map(|end| split(&function[1..end - 1], " as "));
    match owner.as_deref() {
        Some([_, implemented]) if STD.contains(&first) => {
            first_in(implemented).filter(|name| !STD.contains(name)).or(Some(first))
        }
        _ => Some(first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_manglings_have_one_plain_spelling() {
        for (legacy, v0, expected) in [
            (
                "p::Cache::fill::{{closure}}",
                "<p::Cache>::fill::{closure#0}",
                "p::Cache::fill::{{closure}}",
            ),
            ("p::Map<K,V>::get", "<p::Map<u8, fn() -> u8>>::get::<str>", "p::Map::get"),
            ("<p::A<T> as q::B<U>>::f", "<p::A<u8> as q::B<[u8; 2]>>::f", "<p::A as q::B>::f"),
            ("p::m::<impl q::B for p::A<T>>::f", "<p::A<u8> as q::B>::f", "<p::A as q::B>::f"),
            ("p::m::<impl p::A>::f", "<p::A>::f", "p::A::f"),
        ] {
            assert_eq!([plain(legacy), plain(v0)], [expected; 2]);
        }
        assert_eq!(["<", "a<b", "é>{closure#", ""].map(plain), ["<", "a<b", "é>{closure#", ""]);
    }

    #[test]
    fn a_closure_or_an_instance_has_the_name_of_its_function() {
        for name in [
            "fill",
            "p::A<T>::fill::{{closure}}",
            "<p::A as q::B>::fill::<fn() -> u8>::{closure#0}",
            "p::fill(int)",
        ] {
            assert_eq!(last_name(name), "fill");
        }
    }

    #[test]
    fn a_crate_owns_its_traits_on_stds_types() {
        for (function, expected) in [
            ("<alloc::vec::Vec<T> as serde::de::Deserialize>::deserialize", "serde"),
            ("<alloc::vec::Vec<app::Row> as core::clone::Clone>::clone", "alloc"),
            ("<app::Row as serde::de::Deserialize>::deserialize", "app"),
            ("<[u8]>::to_vec", "core"),
        ] {
            assert_eq!(crate_of(function), Some(expected));
        }
    }

    #[test]
    fn modules_are_dropped_by_crate() {
        let name = "alloc::vec::Vec<(app::db::Row, app::serve::{async_fn_env#0})>";
        let only_std = without_modules(name, |first| first == "alloc");
        assert_eq!(only_std, "Vec<(app::db::Row, app::serve::{async_fn_env#0})>");
        assert_eq!(without_modules(name, |_| true), "Vec<(Row, serve::{async_fn_env#0})>");
        assert_eq!(generic_arguments("f<(A, B), C<D, E>>"), ("f", vec!["(A, B)", "C<D, E>"]));
    }
}
