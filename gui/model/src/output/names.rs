//! Shortens a name so that it can still be told from its neighbours.

use std::collections::BTreeSet;

/// A name keeps the places where it differs from so many neighbours, the most alike first.
const MAX_DIFFERENCES: usize = 3;

/// The start of a name says what sort of thing it is, so this much of it is kept where there is room.
const HEAD_CHARS: usize = 6;

/// Cuts `name` to `max_chars`, with an ellipsis for each part that is left out. What is left out is what it has in
/// common with its `neighbours`, which may include itself, and else its end.
pub fn shorten<'a>(name: &str, neighbours: impl IntoIterator<Item = &'a str>, max_chars: usize) -> String {
    let letters: Vec<_> = name.chars().collect();
    if letters.len() <= max_chars {
        return name.to_owned();
    }
    let common = |other: &str| letters.iter().zip(other.chars()).take_while(|(own, other)| *own == other).count();
    let others = neighbours.into_iter().filter(|other| *other != name);
    let places: BTreeSet<_> = others.map(|other| common(other).min(letters.len() - 1)).collect();
    let is_beyond_cut = |place: &usize| place + HEAD_CHARS / 2 >= max_chars;
    let places: Vec<_> = match places.last().is_some_and(is_beyond_cut) {
        true => places.into_iter().rev().take(MAX_DIFFERENCES).collect(),
        false => Vec::new(),
    };

    // The letters in the order in which they are worth keeping: each difference, the word of the last one, the head, the
    // other words, and then in turns what follows the head and the differences.
    let (letters, in_word) = (&letters, |index: &usize| letters[*index].is_alphanumeric());
    let word = |&place: &usize| {
        (place..letters.len()).take_while(in_word).take(12).chain((0..place).rev().take_while(in_word).take(12))
    };
    let further = (0..max_chars).flat_map(|step| [0].iter().chain(&places).map(move |start| start + step));
    let wanted = places
        .iter()
        .copied()
        .chain(places.iter().take(1).flat_map(word))
        .chain(0..HEAD_CHARS)
        .chain(places.iter().flat_map(word))
        .chain(further)
        .chain(0..letters.len());

    let written = |kept: &BTreeSet<usize>| {
        let after_gap = |index: usize| index > 0 && !kept.contains(&(index - 1));
        let parts = kept.iter().flat_map(|&index| after_gap(index).then_some('…').into_iter().chain([letters[index]]));
        parts.chain(after_gap(letters.len()).then_some('…')).collect::<String>()
    };
    // Each letter costs one place, and each gap one for its ellipsis.
    let (mut kept, mut used) = (BTreeSet::new(), 1);
    for index in wanted.filter(|&index| index < letters.len()).take(8 * max_chars + 64) {
        let touches =
            [index == 0 || kept.contains(&(index - 1)), index + 1 == letters.len() || kept.contains(&(index + 1))];
        let cost = 2 - touches.iter().filter(|touches| **touches).count();
        if used + cost <= max_chars && kept.insert(index) {
            used += cost;
        }
    }
    written(&kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_with_a_long_common_part_stay_apart() {
        let names = [
            "/model/backbone/encoder/layers.11/self_attention/query/MatMul",
            "/model/backbone/encoder/layers.11/self_attention/value/MatMul",
            "/model/backbone/encoder/layers.12/self_attention/query/MatMul",
            "/model/backbone/encoder/layers.12/self_attention/query/MatMul_1",
            "an_unrelated_kernel_whose_name_is_long_too",
        ];
        for max_chars in 16..45 {
            let short: BTreeSet<_> = names.iter().map(|name| shorten(name, names, max_chars)).collect();
            assert_eq!(short.len(), names.len(), "{short:?}");
            assert!(short.iter().all(|name| name.chars().count() <= max_chars), "{short:?}");
        }
        assert!(shorten(names[1], names, 30).contains("value"));
        assert_eq!(shorten(names[4], names, 12), "an_unrelate…");
        assert_eq!(shorten("short", names, 5), "short");
    }
}
