//! The search field and the filters beside it, and which names they let through.

use std::sync::Arc;

use tegralens_common::kernel_names::Class;
use tegralens_model::store::{Activity, Category, Totals};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Filter {
    /// Words that must all be in a name, in any case.
    pub(crate) text: String,
    /// An index into the programs.
    pub(crate) program: Option<usize>,
    pub(crate) class: Option<Class>,
    pub(crate) hides_tuning: bool,
}

impl Filter {
    pub(crate) fn is_set(&self) -> bool {
        !self.text.trim().is_empty() || self.program.is_some() || self.class.is_some() || self.hides_tuning
    }

    /// Whether each word is in one of `texts`.
    pub(crate) fn finds<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> bool {
        if self.text.trim().is_empty() {
            return true;
        }
        let texts: Vec<_> = texts.into_iter().map(str::to_lowercase).collect();
        self.text.to_lowercase().split_whitespace().all(|word| texts.iter().any(|text| text.contains(word)))
    }

    /// Whether the program with this index passes the filter by process.
    pub(crate) fn admits_program(&self, index: usize) -> bool {
        self.program.is_none_or(|program| program == index)
    }

    /// Whether a row that belongs to this process passes the filter by process.
    pub(crate) fn admits_pid(&self, activity: &Activity, pid: Option<u32>) -> bool {
        self.program.is_none_or(|program| activity.programs()[program].pid == pid)
    }

    fn admits(&self, totals: &Totals) -> bool {
        let label = &totals.label;
        self.admits_program(totals.program)
            && self.class.is_none_or(|class| totals.category == Category::Kernel && label.class() == class)
            && !(self.hides_tuning && totals.is_tuning())
            && self.finds([label.short.as_str(), &label.full, label.meaning.map_or("", |meaning| meaning.owner)])
    }

    /// Returns for each of the totals whether Enter goes to it. A full name holds many words that no bar shows, so it
    /// counts only if no short name matches.
    pub(crate) fn targets(&self, activity: &Activity) -> Vec<bool> {
        let admitted: Vec<_> = activity.totals().iter().map(|totals| self.admits(totals)).collect();
        let all = activity.totals().iter().zip(&admitted);
        let shown: Vec<_> =
            all.map(|(totals, &is_admitted)| is_admitted && self.finds([totals.label.short.as_str()])).collect();
        if shown.contains(&true) { shown } else { admitted }
    }
}

/// The filter's verdict on each of the totals. Names can be kilobytes long, so each is searched once.
#[derive(Default)]
pub(crate) struct Matches {
    filter: Filter,
    pub(crate) by_totals: Arc<Vec<bool>>,
}

impl Matches {
    pub(crate) fn update(&mut self, filter: &Filter, activity: &Activity) {
        if self.filter != *filter {
            *self = Self { filter: filter.clone(), by_totals: Arc::default() };
        }
        if let new @ [_, ..] = &activity.totals()[self.by_totals.len()..] {
            Arc::make_mut(&mut self.by_totals).extend(new.iter().map(|totals| filter.admits(totals)));
        }
    }
}
