//! What frames and sites are called, the same in every format.

use super::words::{duration, width};
use crate::report::{Frame, Origin, Report, Site, SiteRole, lines, paths};
use std::borrow::Cow;

const NESTED_CLOSURE: &str = "::{{closure}}::{{closure}}";

/// The function's name, or else the module and offset that `addr2line` would take.
pub(super) fn function<'a>(report: &Report, frame: &'a Frame) -> Cow<'a, str> {
    if let Some(name) = frame.function.as_deref().filter(|name| !name.is_empty()) {
        return name.into();
    }
    let module = frame.module.and_then(|index| report.modules.get(index as usize));
    match (module.and_then(|module| module.path.rsplit(['/', '\\']).next()), frame.offset) {
        (Some(module), Some(offset)) => format!("{module}+{offset}").into(),
        (None, Some(offset)) => offset.to_string().into(),
        (_, None) => "(unknown function)".into(),
    }
}

/// A site's type without module paths, or else "a block".
pub(super) fn contents(site: &Site) -> String {
    site.type_name.as_ref().map_or("a block".into(), |name| paths::without_modules(name, |_| true))
}

/// `src/main.rs:12`: the file from its package's root, with the package if it is not the user's.
pub(super) fn place(frame: &Frame) -> Option<String> {
    let file = frame.file.as_deref()?;
    let parts: Vec<_> = file.split(['/', '\\']).collect();
    let absolute = parts[0].is_empty() || parts[0].ends_with(':');
    let root =
        parts.iter().rposition(|part| ["src", "examples", "tests", "benches"].contains(part));
    let first = match root {
        _ if !absolute => 0,
        Some(root) if frame.origin == Origin::User => root,
        Some(root) => root.saturating_sub(1),
        None => parts.len().saturating_sub(3),
    };
    let file = parts[first..].join("/");
    Some(frame.line.map_or_else(|| file.clone(), |line| format!("{file}:{line}")))
}

/// A placeholder name for a site that is not a plain call stack, or whose stack is unknown.
pub(super) fn stand_in(role: SiteRole) -> &'static str {
    match role {
        SiteRole::Paused => "(allocated while paused)",
        SiteRole::Overflow => "(sites past the limit)",
        SiteRole::Segments => "(segments reserved by a pool)",
        SiteRole::Unsampled => "(blocks that were not sampled)",
        SiteRole::Stack => "(no stack recorded)",
    }
}

/// `db::Get(…)`, for `db::Get(char const*) const`.
fn without_parameters(name: &str) -> Option<String> {
    let inside = name.trim_end_matches(" const").strip_suffix(')')?;
    let mut depth = 0;
    let (start, _) = inside.char_indices().rfind(|&(_, c)| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth < 0
    })?;
    (!["", "…"].contains(&&inside[start + 1..])).then(|| format!("{}(…)", &inside[..start]))
}

/// Shortens `name` to `width` characters by dropping a C++ function's parameters or all but one of nested
/// closures, then generic arguments, then outer modules.
pub(super) fn shorten(name: &str, width: usize) -> Cow<'_, str> {
    if name.chars().count() <= width {
        return name.into();
    }
    let mut brief = without_parameters(name).unwrap_or_else(|| name.into());
    while brief.contains(NESTED_CLOSURE) {
        brief = brief.replace(NESTED_CLOSURE, "::{{closure}}");
    }
    if brief.chars().count() <= width {
        return brief.into();
    }
    let mut short = String::new();
    let (mut depth, mut previous) = (0_usize, ' ');
    for c in brief.chars() {
        match c {
            '<' if depth > 0 => depth += 1,
            // Any other `<` opens `<Type as Trait>`, which is the name itself.
            '<' if previous.is_alphanumeric() || previous == '_' || previous == ':' => {
                depth = 1;
                short.push_str("<…>");
            }
            '>' if depth > 0 && previous != '-' => depth -= 1,
            _ if depth == 0 => short.push(c),
            _ => {}
        }
        previous = c;
    }
    if let (true, [owner, rest @ ..]) =
        (short.chars().count() > width, &paths::split(&short, "::")[..])
        && owner.starts_with('<')
    {
        short = [&[&*paths::without_modules(owner, |_| true)], rest].concat().join("::");
    }
    let excess = short.chars().count().saturating_sub(width);
    if excess > 0 {
        let tail: String = short.chars().skip(excess + 1).collect();
        // Start at a whole name, if that leaves more than the last.
        let whole = tail.find("::").filter(|&at| tail.rfind("::") != Some(at));
        short = format!("…{}", &tail[whole.unwrap_or(0)..]);
    }
    short.into()
}

/// `app::load at src/main.rs:12`, in `room` columns if the function can be shortened to fit.
pub(super) fn frame_text(report: &Report, frame: &Frame, room: usize) -> String {
    // Nobody will open the standard library's source, and its paths are long.
    let place = if frame.origin == Origin::Runtime { None } else { place(frame) };
    let place = place.map(|place| format!(" at {place}")).unwrap_or_default();
    let function = function(report, frame);
    format!("{}{place}", shorten(&function, room.saturating_sub(width(&place)).max(40)))
}

/// Describes a site by its lead frame.
pub(super) fn site_text(report: &Report, site: &Site, room: usize) -> String {
    let lead = lines::lead(report, site);
    lead.map_or_else(|| stand_in(site.role).into(), |lead| frame_text(report, lead, room))
}

/// `a step`, or `every 5.0 s`
pub(super) fn rate(report: &Report) -> String {
    report.step_interval_ns.map_or("a step".into(), |ns| format!("every {}", duration(ns)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_lose_generics_before_anything_else() {
        let name = "<app::Map<K, fn() -> Vec<u8>> as app::Fill<u8>>::fill";
        assert_eq!(shorten(name, 60), name);
        assert_eq!(shorten(name, 40), "<app::Map<…> as app::Fill<…>>::fill");
        assert_eq!(shorten(name, 30), "<Map<…> as Fill<…>>::fill");
        assert_eq!(shorten("app::storage::Cache::fill", 18), "…::Cache::fill");
        assert_eq!(
            shorten(&format!("app::run{}", "::{{closure}}".repeat(3)), 30),
            "app::run::{{closure}}"
        );
        assert_eq!(
            shorten("db::Table<int>::Get(void (*)(int), char) const", 30),
            "db::Table<int>::Get(…)"
        );
    }

    #[test]
    fn files_are_named_from_their_package() {
        let at = |file: &str, origin| {
            place(&Frame { file: Some(file.into()), line: Some(7), origin, ..Frame::default() })
        };
        assert_eq!(at("/home/a/src/app/src/db/mod.rs", Origin::User).unwrap(), "src/db/mod.rs:7");
        assert_eq!(
            at(r"C:\r\syn-2.0.1\src\lib.rs", Origin::Library).unwrap(),
            "syn-2.0.1/src/lib.rs:7"
        );
        assert_eq!(at("crates/db/src/lib.rs", Origin::User).unwrap(), "crates/db/src/lib.rs:7");
    }
}
