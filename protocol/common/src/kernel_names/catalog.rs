//! Looks a kernel up in `catalog.tsv`.

use super::short::Parts;

static CATALOG: &str = include_str!("catalog.tsv");

/// What a kernel's time is spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// The computation that was asked for.
    Work,
    /// Needed by this run, but often avoidable.
    Glue,
    /// Autotuning, and its checks.
    Tuning,
    /// Waiting.
    Idle,
    /// Exchange with other GPUs.
    Communication,
}

impl Class {
    /// All classes.
    pub const ALL: [Self; 5] = [Self::Work, Self::Glue, Self::Tuning, Self::Idle, Self::Communication];

    /// The class's name in JSON.
    pub fn name(self) -> &'static str {
        ["work", "glue", "tuning", "idle", "communication"][self as usize]
    }
}

/// A row of the catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Meaning {
    /// The library that it comes from.
    pub owner: &'static str,
    /// What its time is spent on.
    pub class: Class,
    /// What it does, to follow the owner and a colon.
    pub purpose: &'static str,
}

fn lines() -> impl Iterator<Item = &'static str> {
    CATALOG.lines().filter(|line| !line.starts_with('#'))
}

fn row(line: &'static str) -> Option<(&'static str, Meaning)> {
    let mut fields = line.split('\t');
    let (patterns, owner, class, purpose) = (fields.next()?, fields.next()?, fields.next()?, fields.next()?);
    Some((patterns, Meaning { owner, class: Class::ALL.into_iter().find(|known| known.name() == class)?, purpose }))
}

pub(super) fn look_up(parts: &Parts<'_>, full: &str) -> Option<Meaning> {
    let fits = |pattern: &str| {
        let (pattern, argument) = pattern.split_once('+').unwrap_or((pattern, ""));
        matches(pattern, if pattern.contains("::") { &parts.path } else { parts.base() }) && full.contains(argument)
    };
    lines().filter_map(row).find(|(patterns, _)| patterns.split(' ').any(fits)).map(|(_, meaning)| meaning)
}

/// Whether `text` matches a pattern in which `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pattern_of_each_row_can_be_reached() {
        for line in lines() {
            let (patterns, meaning) = row(line).unwrap_or_else(|| panic!("{line}"));
            for pattern in patterns.split(' ') {
                let name = pattern.replace('*', "z").replace('+', "<") + if pattern.contains('+') { ">" } else { "" };
                assert_eq!(look_up(&Parts::of(&name), &name), Some(meaning), "{pattern}");
            }
        }
    }
}
