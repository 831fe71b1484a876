//! Finds the pattern in which some frames come.

use tegralens_common::text::{grouped, length};

use super::{Loop, median_and_spread};

const MIN_MEMBERS: usize = 3;

/// The spacings between this many of the first indexes are tried.
const INDEXES_TRIED: usize = 10;

/// Finds those of the sorted `indexes` that come every so many frames, give or take `slack`, through most of a loop of
/// `frames`. Returns the spacing, and those indexes.
pub(crate) fn evenly_spaced(indexes: &[usize], frames: usize, slack: usize) -> Option<(usize, Vec<usize>)> {
    let tried = &indexes[..indexes.len().min(INDEXES_TRIED)];
    let pairs =
        tried.iter().enumerate().flat_map(|(at, first)| tried[at + 1..].iter().map(move |next| (*first, next - first)));
    let series = pairs.filter(|(_, spacing)| *spacing > 4 * slack).map(|(first, spacing)| {
        let is_member = |index: &&usize| **index + slack >= first && (**index + slack - first) % spacing <= 2 * slack;
        let members: Vec<_> = indexes.iter().filter(is_member).copied().collect();
        let rounds = members.chunk_by(|one, next| next - one <= 2 * slack).count();
        (rounds, spacing, members)
    });
    let whole = series.filter(|(rounds, spacing, _)| *rounds >= MIN_MEMBERS && rounds * spacing * 10 >= frames * 7);
    whole.max_by_key(|(rounds, spacing, _)| (*rounds, *spacing)).map(|(_, spacing, members)| (spacing, members))
}

/// Puts the pattern of some of a loop's frames into words, such as "every 100th frame".
pub(crate) fn describe_pattern(of: &Loop, indexes: &[usize]) -> Option<String> {
    let (first, last) = indexes.first().zip(indexes.last()).filter(|_| indexes.len() >= MIN_MEMBERS)?;
    let is_most = |count: usize| count * 4 >= indexes.len() * 3;
    if let Some((spacing, _)) = evenly_spaced(indexes, last - first, 0).filter(|(_, members)| is_most(members.len())) {
        return Some(if spacing == 1 {
            "one after another".to_owned()
        } else {
            format!("every {} frame", ordinal(spacing))
        });
    }
    let start_ns = |index: usize| of.frames[index].start_ns;
    let spacings_ns: Vec<_> = indexes.windows(2).map(|pair| start_ns(pair[1]) - start_ns(pair[0])).collect();
    let (spacing_ns, _) = median_and_spread(&spacings_ns)?;
    let even = spacings_ns.iter().filter(|it| it.abs_diff(spacing_ns) <= spacing_ns as u64 / 20).count();
    Some(if is_most(even + 1) {
        format!("about every {}", length(spacing_ns))
    } else {
        "at no fixed interval".to_owned()
    })
}

fn ordinal(number: usize) -> String {
    let ending = match (number % 10, number % 100) {
        (_, 11..=13) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    grouped(number as u64) + ending
}
