//! How many passes a set of metrics takes, and why. Serialised it is the JSON of `passes`, whose keys are public.

use std::fmt;

use serde::Serialize;
use tegralens_protocol::Gap;

use super::choice::{CounterSelection, full_names};
use super::cupti::{Chip, Method};

const MAX_CONFLICTS_IN_TEXT: usize = 8;

#[derive(Serialize)]
pub(crate) struct Explanation {
    chip: String,
    metrics: Vec<Row>,
    sampling: Plan,
    ranges: Plan,
}

#[derive(Serialize)]
struct Row {
    name: String,
    sampling_passes: Option<usize>,
    range_passes: Option<usize>,
    patches_code: bool,
}

/// The passes that the metrics take with one method of reading them.
#[derive(Serialize)]
struct Plan {
    /// How many passes they take together, or `None` if one of them cannot be read by this method.
    passes: Option<usize>,
    /// Sets that take more than a pass, and would not without any one of their members.
    conflicts: Vec<Vec<String>>,
    /// Sets that take one pass each. They hold every metric that takes one pass alone.
    groups: Vec<Vec<String>>,
}

impl Plan {
    fn of(names: &[String], passes: impl Fn(&[String]) -> Option<usize>) -> Self {
        let (mut conflicts, mut groups) = (Vec::new(), Vec::<Vec<String>>::new());
        for name in names.iter().filter(|&name| passes(std::slice::from_ref(name)) == Some(1)) {
            let with = |others: &[String]| [others, std::slice::from_ref(name)].concat();
            let fits = |others: &[String]| passes(&with(others)) == Some(1);
            for group in groups.iter().filter(|group| !fits(group)) {
                let known = conflicts.len();
                conflicts.extend(group.chunks(1).filter(|other| !fits(other)).map(with));
                if conflicts.len() == known {
                    // No two counters clash, so the counters of some unit have run out.
                    let mut needed = group.clone();
                    for index in (0..group.len()).rev() {
                        let without = [&needed[..index], &needed[index + 1..]].concat();
                        needed = if fits(&without) { needed } else { without };
                    }
                    conflicts.push(with(&needed));
                }
            }
            match groups.iter_mut().find(|group| fits(group)) {
                Some(group) => group.push(name.clone()),
                None => groups.push(vec![name.clone()]),
            }
        }
        Self { passes: passes(names), conflicts, groups }
    }
}

impl Explanation {
    pub(super) fn of(chip: &Chip, wanted: &CounterSelection) -> Result<Self, Gap> {
        let names = full_names(&wanted.on(chip)?);
        let row = |name: &String| Row {
            name: name.clone(),
            sampling_passes: chip.passes(Method::Sampling, std::slice::from_ref(name)),
            range_passes: chip.passes(Method::Ranges, std::slice::from_ref(name)),
            patches_code: name.contains("sass"),
        };
        let [sampling, ranges] =
            [Method::Sampling, Method::Ranges].map(|it| Plan::of(&names, |set| chip.passes(it, set)));
        Ok(Self { chip: chip.name.clone(), metrics: names.iter().map(row).collect(), sampling, ranges })
    }

    /// Why `--counters` cannot take them, as sentences, unless it can.
    pub(crate) fn refusal(&self) -> Option<String> {
        let lines = self.lines(Method::Sampling);
        (self.sampling.passes != Some(1))
            .then(|| format!("the counters are read in one pass, but on {} {}", self.chip, lines.join(" ")))
    }

    fn lines(&self, method: Method) -> Vec<String> {
        let (plan, alone): (_, fn(&Row) -> Option<usize>) = match method {
            Method::Sampling => (&self.sampling, |row| row.sampling_passes),
            Method::Ranges => (&self.ranges, |row| row.range_passes),
        };
        let mut lines = vec![match plan.passes {
            Some(1) => return vec!["this set takes one pass.".to_owned()],
            Some(passes) => format!("this set takes {passes} passes."),
            None => "this set cannot be read.".to_owned(),
        }];
        lines.extend(self.metrics.iter().filter_map(|row| match alone(row) {
            None => Some(format!("{} is not available this way.", row.name)),
            Some(passes @ 2..) => Some(format!("{} alone takes {passes}: it is made of many counters.", row.name)),
            Some(_) => None,
        }));
        let patches = |name: &String| self.metrics.iter().any(|row| row.name == *name && row.patches_code);
        for conflict in plan.conflicts.iter().take(MAX_CONFLICTS_IN_TEXT) {
            let why = match (conflict.iter().any(patches), conflict.len()) {
                (true, _) => "patched code would falsify the hardware's count",
                (false, 2) => "they need the same counters",
                _ => "together they need more counters than their unit has",
            };
            lines.push(format!("{} cannot share a pass: {why}.", conflict.join(" and ")));
        }
        if let more @ 1.. = plan.conflicts.len().saturating_sub(MAX_CONFLICTS_IN_TEXT) {
            lines.push(format!("`passes --json` lists {more} more such conflicts."));
        }
        lines.extend(plan.groups.iter().map(|group| format!("One pass: {}", group.join(","))));
        lines
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "Passes of each metric alone, on {}\n{:>9}{:>8}", self.chip, "Sampling", "Ranges")?;
        for Row { name, sampling_passes, range_passes, patches_code } in &self.metrics {
            let [sampling, ranges] =
                [sampling_passes, range_passes].map(|it| it.map_or("-".into(), |it| it.to_string()));
            writeln!(
                out,
                "{sampling:>9}{ranges:>8}  {name}{}",
                if *patches_code { ", which patches the kernel's code" } else { "" }
            )?;
        }
        for (method, title) in [
            (Method::Sampling, "By sampling, as `serve --counters` reads them,"),
            (Method::Ranges, "By ranges, as Nsight Compute reads them,"),
        ] {
            writeln!(out, "\n{title} {}", self.lines(method).join("\n  "))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conflicts_are_the_smallest_and_each_group_takes_one_pass() {
        // A unit has room for two of its own, `p` shares with no unit, and `big` takes three.
        let passes = |set: &[String]| {
            let most = ['a', 'b'].map(|unit| set.iter().filter(|it| it.starts_with(unit)).count()).into_iter().max()?;
            let has = |name| usize::from(set.iter().any(|it| it == name));
            (has("none") == 0).then(|| most.div_ceil(2).max(3 * has("huge")) + has("p"))
        };
        let plan = Plan::of(&["a1", "b1", "a2", "huge", "a3", "p"].map(String::from), passes);
        let joined = |sets: &[Vec<String>]| sets.iter().map(|set| set.join("+")).collect::<Vec<_>>();
        assert_eq!(plan.passes, Some(4));
        assert_eq!(joined(&plan.conflicts), ["a1+a2+a3", "a1+p", "b1+p", "a2+p", "a3+p"]);
        assert_eq!(joined(&plan.groups), ["a1+b1+a2", "a3", "p"]);
        assert_eq!(Plan::of(&["a1", "none"].map(String::from), passes).passes, None);
    }
}
