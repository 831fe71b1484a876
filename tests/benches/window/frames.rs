//! What a frame costs the window's own thread, at 1920×1080 with all panels open.

use std::ops::RangeInclusive;
use std::time::Duration;

use egui::{Event, Key, RawInput, Rect, pos2};
use rustix::time::{ClockId, clock_gettime};
use tegralens::Headless;

const FRAMES_PER_VIEW: usize = 600;
const VIEWS: [(&str, Key); 4] =
    [("Overview", Key::Num1), ("Memory", Key::Num2), ("Kernels", Key::Num3), ("Power", Key::Num4)];

/// Returns the CPU time.
pub(crate) fn draw(window: &mut Headless, events: Vec<Event>) -> Duration {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let screen_rect = Some(Rect { min: pos2(0.0, 0.0), max: pos2(1920.0, 1080.0) });
    let before = cpu_time();
    assert!(window.draw(RawInput { screen_rect, events, ..RawInput::default() }) > 0);
    cpu_time() - before
}

/// Of any length from a microsecond to all of `whole_ns`, each power of ten being as likely.
pub(crate) fn random_range(random: &mut fastrand::Rng, whole_ns: &RangeInclusive<i64>) -> RangeInclusive<i64> {
    let length_ns = whole_ns.end() - whole_ns.start();
    let width_ns = (1e3 * (length_ns as f64 / 1e3).powf(random.f64())) as i64;
    let start_ns = whole_ns.start() + random.i64(0..=length_ns - width_ns);
    start_ns..=start_ns + width_ns
}

/// Each frame jumps to another place and zoom with the pointer over the tracks, so that no cache helps. Two in three
/// have a selection, and one in three a picked kernel.
pub(crate) fn measure(window: &mut Headless) {
    let (whole_ns, names) = window.with_store(|store| (store.span_ns().unwrap(), store.activity().totals().len()));
    let (mut random, mut all) = (fastrand::Rng::with_seed(2), Vec::new());
    for (name, key) in VIEWS {
        let tap =
            |pressed| Event::Key { key, physical_key: None, pressed, repeat: false, modifiers: Default::default() };
        [vec![tap(true), tap(false)], vec![], vec![]].into_iter().for_each(|events| _ = draw(window, events));
        let frame = |index: usize| {
            window.look_at(random_range(&mut random, &whole_ns));
            let selection = (!index.is_multiple_of(3)).then(|| random_range(&mut random, &whole_ns));
            window.select(selection, (index % 3 == 2).then(|| random.usize(..names)));
            draw(window, vec![Event::PointerMoved(pos2(random.f32() * 1200.0 + 400.0, random.f32() * 500.0 + 200.0))])
        };
        let times: Vec<_> = (0..FRAMES_PER_VIEW).map(frame).collect();
        all.extend(&times);
        println!("  A frame of {name:<9} {}", crate::spread(times));
    }
    println!("  A frame of any view  {}", crate::spread(all));
}
