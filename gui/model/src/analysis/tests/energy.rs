use super::*;

/// 5 s of idling at 4 W, then 10 s of frames at 14 W, of which the GPU's rail has 1 W and 9 W.
fn board(idle_load: f64) -> Script {
    let step = |idle: f64, busy: f64| move |time_s| if time_s < 5.0 { idle } else { busy };
    let script = Script::new().metric("power.GPU", 15, step(1.0, 9.0)).metric(metric::POWER_TOTAL, 15, step(4.0, 14.0));
    script.metric(metric::GPU_LOAD, 15, step(idle_load, 50.0))
}

fn joules(energy: &crate::analysis::Energy) -> Vec<(&str, f64, Option<f64>)> {
    let round = |joules: f64| (joules * 1e3).round() / 1e3;
    energy.rails.iter().map(|it| (&*it.rail, round(it.joules), it.above_idle_joules.map(round))).collect()
}

#[test]
fn a_recording_and_a_selection_have_joules_by_rail_in_all_and_above_idle() {
    let analysis = board(0.0).analysis();
    let whole = analysis.whole.energy.as_ref().unwrap();
    assert_eq!((joules(whole), whole.notes.len()), (vec![("total", 160.0, Some(100.0)), ("GPU", 95.0, Some(80.0))], 0));
    let [selection, brief] =
        [6000, 4050].map(|end_ms| analysis.measure(&(4_000_000_000..=end_ms * 1_000_000)).energy.unwrap());
    assert_eq!(joules(&selection)[0], ("total", 18.0, Some(10.0)));
    assert!(brief.notes[0].contains("read every 100 ms, which cannot resolve"), "{brief:?}");
}

#[test]
fn what_was_never_read_is_absent() {
    let energy = board(30.0).analysis().whole.energy.unwrap();
    assert_eq!(joules(&energy)[0], ("total", 160.0, None));
    assert!(energy.notes[0].contains("Idle power is unknown"));
    assert!(Script::new().metric(metric::GPU_LOAD, 5, |_| 0.0).analysis().whole.energy.is_none());
}

#[test]
fn short_frames_are_averaged_and_a_long_one_is_measured_alone() {
    let with = |frames, scale| {
        let run = |gpu: &mut Gpu| {
            gpu.rest(5 * SECOND);
            gpu.camera(frames, |gpu, _| gpu.range("frame", |gpu| gpu.network(scale)));
        };
        board(0.0).program(7, "app", run).analysis()
    };
    let short = with(490, 1.0);
    for measures in [&short.whole, &short.measure(&(9_000_000_000..=9_010_000_000))] {
        let energy = measures.frames[0].energy.as_ref().unwrap();
        assert_eq!(joules(energy), [("total", 0.28, Some(0.2)), ("GPU", 0.18, Some(0.16))]);
        assert!(energy.notes[0].contains("Frames are shorter than the sensor can resolve"), "{energy:?}");
    }
    let long = with(9, 100.0).measure(&(5_000_000_000..=6_000_000_000)).frames.remove(0).energy.unwrap();
    assert_eq!((joules(&long)[0], long.notes.len()), (("total", 14.0, Some(10.0)), 0));
}
