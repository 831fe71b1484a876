use tegralens_protocol::{CounterColumn, Counters};

use super::*;

/// A frame of 100 samples of 1 ms for each of `tenths`, which is sent `delay_ns` after its end.
fn sampled(mut script: Script, tenths: &[u64], delay_ns: u64, percent: impl Fn(u64) -> i64) -> Script {
    for tenth in tenths {
        let (first, metric) = (100 * tenth, Metric::new("counter.sm_active", metric::PERCENT));
        let columns = vec![CounterColumn { metric, raws: (first..first + 100).map(|ms| Some(percent(ms))).collect() }];
        let (start_ns, end_ns) = (first * MS, (first + 100) * MS);
        let frame = Counters { number: first, start_ns, end_ns, columns, problem: None }.to_frame(end_ns + delay_ns);
        script.frames.push(frame.unwrap().stamped(Log::Activity, 0, Position::default()));
    }
    script
}

fn figures(store: &Store, name: &str) -> (u64, Vec<f64>) {
    let activity = store.activity();
    let totals = activity.totals().iter().find(|totals| totals.label.full == name).unwrap();
    let figures = activity.counters().of_calls(totals).unwrap();
    (figures.samples, figures.means.iter().map(|(_, mean)| *mean).collect())
}

#[test]
fn only_samples_wholly_inside_a_kernel_count_whichever_comes_first() {
    for delay_ns in [0, SECOND] {
        let script = Script::new().program(7, "infer", |gpu| {
            gpu.batch_operations = 2;
            for _ in 0..20 {
                gpu.rest(500 * US);
                gpu.kernel("long", 5 * MS);
                gpu.kernel("short", 900 * US);
                gpu.rest(3600 * US);
            }
            gpu.rest(500 * US);
            gpu.kernel("rare", 3 * MS);
        });
        let script = sampled(script, &[0, 1, 2], delay_ns, |ms| if (1..5).contains(&(ms % 10)) { 80 } else { 3 });
        let store = script.fill(Store::default());
        assert_eq!(
            ["long", "short", "rare"].map(|it| figures(&store, it)),
            [(80, vec![80.0]), (0, vec![]), (2, vec![])]
        );
    }
}

#[test]
fn missing_samples_are_a_gap_that_is_counted_and_no_part_of_a_mean() {
    let script = Script::new().program(7, "infer", |gpu| gpu.kernel("long", 400 * MS));
    let store = sampled(script, &[0, 3], 0, |_| 50).fill(Store::default());
    assert_eq!((store.losses().counter_samples, figures(&store, "long")), (200, (199, vec![50.0])));
    let (series, start_ns) = (&store.activity().counters().all()[0], *store.span_ns().unwrap().start());
    assert_eq!([50, 200, 350].map(|ms| series.value_at(start_ns + ms * MS as i64)), [Some(50.0), None, Some(50.0)]);
}
