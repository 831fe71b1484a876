use std::io::{Cursor, Read, Write};

use tegralens_protocol::{GapCause, Log};

use crate::import::logs::lines::MAX_LINE_BYTES;
use crate::import::{Input, InputError};
use crate::store::Store;

const ORIN: &str = include_str!("../../../../../tests/data/tegrastats/orin.log");

fn open(bytes: impl Read + Send + 'static) -> Result<Store, InputError> {
    let (mut input, mut store) = (Input::new(bytes, Default::default())?, Store::default());
    std::iter::from_fn(|| input.next_frame().unwrap()).for_each(|frame| store.ingest(&frame));
    Ok(store)
}

fn store(bytes: impl Into<Vec<u8>>) -> Store {
    open(Cursor::new(bytes.into())).unwrap()
}

fn sample(used: usize) -> String {
    format!("RAM {used}/99MB (lfb 1x4MB) CPU [1%@102] VDD_IN 10/10")
}

/// Returns the time and the used memory of each sample, in milliseconds and MiB.
fn points(store: &Store) -> Vec<(i64, u32)> {
    let lines = store.series("memory.used").unwrap().lines(store.span_ns().unwrap(), 1);
    let mut points: Vec<_> =
        lines.concat().iter().map(|(time_ns, bytes)| (time_ns / 1_000_000, *bytes as u32 >> 20)).collect();
    points.dedup_by_key(|point| point.1);
    points
}

fn times_ms(prefixes: &[impl std::fmt::Display]) -> Vec<i64> {
    let log: String =
        prefixes.iter().enumerate().map(|(index, prefix)| format!("{prefix}{}\n", sample(index))).collect();
    points(&store(log)).into_iter().map(|(time_ms, _)| time_ms).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn all_figures(store: &Store) -> String {
    let rows = store.all_series().map(|it| format!("{} {} {:?}\n", it.name, it.count(), it.min_mean_max()));
    format!("{:?}{}", points(store), rows.collect::<String>())
}

#[test]
fn each_form_of_field_gives_its_metrics() {
    let cases = [
        ("SWAP 5/10MB (cached 2MB) IRAM 1/252kB(lfb 251kB)", "swap.used=5242880 swap.cached=2097152 iram.used=1024"),
        ("cpu [17%,off,5%]@408", "cpu.2.load=5 cpu.2.clock=408000000 cpu.1.load=Asleep cpu.load=11 cpu.online=2"),
        ("EMC 1%@408 GR3D 3%@76", "emc.load=1 emc.clock=408000000 gpu.load=3 gpu.clock=76000000"),
        ("EMC_FREQ @3199 GR3D_FREQ @0", "emc.load=none emc.clock=3199000000 gpu.load=none gpu.clock=Asleep"),
        ("EMC_FREQ 0% GR3D_FREQ 9%@[305,611] GR3D2_FREQ 80%@1300", "emc.clock=none gpu.load=9 gpu.clock=1300000000"),
        (
            "MSENC 716 NVDEC0_FREQ @314 NVDLA1 off",
            "engine.nvenc.clock=716000000 engine.nvdec.clock=314000000 engine.dla1.clock=Asleep",
        ),
        (
            "VIC_FREQ 25%@115 NVDLA0_LOAD 7% NVENC0_FREQ @314",
            "engine.vic.load=25 engine.vic.clock=115000000 engine.dla0.load=7 engine.video.clock=314000000",
        ),
        ("MTS fg 1% bg 2% EDP limit 1912", "mts.foreground=1 mts.background=2 edp.cpu_clock_limit=1912000000"),
        ("CV0@-256C AO@-0.5C PMIC@100C", "temperature.cv0=Asleep temperature.ao=-0.5 temperature.pmic-die=NotOnBoard"),
        (
            "GPU@58.25C/61.75C GPU 466/400 CPU@30C CPU 1/1",
            "temperature.gpu=58.25 power.GPU=0.466 power.CPU=0.001 power.total=none",
        ),
        ("VDD_GPU -392mW/-392mW VIN 37939mW/8660mW/37939mW^C", "power.VDD_GPU=-0.392 power.total=37.939"),
        ("VDD_GPU_SOC 1/1 VDD_CPU_CV 20/2 VIN_SYS_5V0 300/3 VDDQ_VDD2_1V8AO 4000/4", "power.total=0.321"),
    ];
    for (fields, expected) in cases {
        let cpu = if fields.starts_with("cpu") { "" } else { "CPU [0%@1]" };
        let store = store(format!("RAM 1/2MB (lfb 2x128kB) {cpu} {fields}\n"));
        let shown = |name: &str| match store.series(name) {
            Some(series) => series
                .gap
                .as_ref()
                .map_or_else(|| series.value_at(0).unwrap().to_string(), |it| format!("{:?}", it.cause)),
            None => "none".to_owned(),
        };
        let found =
            expected.split(' ').map(|it| it.split('=').next().unwrap()).map(|name| format!("{name}={}", shown(name)));
        assert_eq!(found.collect::<Vec<_>>().join(" "), expected);
        assert_eq!((shown("memory.largest_free_block"), store.remarks().len()), ("131072".to_owned(), 1), "{fields}");
    }
}

#[test]
fn a_field_that_comes_and_goes_is_a_gap_and_never_zero() {
    let store = store(format!("{0} GR3D_FREQ 50%\n{0}\n{0} GR3D_FREQ 70%\n{0}\n", sample(1)));
    let load = store.series("gpu.load").unwrap();
    assert_eq!([0, 1, 2].map(|second| load.value_at(second * 1_000_000_000)), [Some(50.0), None, Some(70.0)]);
    assert_eq!(
        (load.min_mean_max(), load.gap.as_ref().unwrap().cause),
        (Some([50.0, 60.0, 70.0]), GapCause::NotOnBoard)
    );
}

#[test]
fn however_a_log_was_saved_it_reads_the_same() {
    let log = &ORIN[..=ORIN.rfind('\n').unwrap()];
    let (windows, each_line) =
        (log.replace('\n', "\r\n"), |form: &str| log.lines().map(|line| form.replace('#', line)).collect::<String>());
    let utf16 =
        |order: fn(u16) -> [u8; 2]| format!("\u{feff}é\n{windows}").encode_utf16().flat_map(order).collect::<Vec<_>>();
    let forms = [
        windows.clone().into(),
        log.replace('\n', "\r").into(),
        log.replace(' ', "\u{a0}").into(),
        format!("\u{feff}{log}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        gzip(&utf16(u16::to_le_bytes)),
        log.split_inclusive('\n').flat_map(|line| gzip(line.as_bytes())).collect(),
        each_line(&format!("{}#\0\n", "\0".repeat(5000))).into(),
        each_line("\x1b]0;title\x07\x1b(B\x1b[1;32m#\x1b[0m\x1b[K\r\n").into(),
        each_line("Mar 04 10:00:00 orin tegrastats[812]: #\n\n$ free\nMem: 1 2\n").into(),
        each_line("{\"line\": \"#\"},").into(),
        each_line("#\\n").into(),
        (each_line("# ") + "\n").into(),
    ];
    let expected = all_figures(&store(log));
    for (index, form) in forms.into_iter().enumerate() {
        let store = store(form);
        assert!(all_figures(&store) == expected && store.is_complete(), "form {index}: {:?}", store.loss_notices());
    }
}

#[test]
fn a_log_cut_at_any_byte_gives_only_its_whole_lines() {
    for length in 0..ORIN.len() {
        let whole_lines = ORIN[..length].matches('\n').count() as u64;
        let samples = open(&ORIN.as_bytes()[..length]).map_or(0, |it| it.series("memory.used").unwrap().count());
        assert_eq!(samples, whole_lines, "cut at {length}");
    }
    let (whole, cut) = (sample(1), &sample(2)[..sample(2).len() - 1]);
    for log in [format!("{cut}{whole}\n"), format!("{cut}{}0 VDD_IN 9/9\n{whole}\n", "\0".repeat(4096))] {
        let store = store(log);
        assert_eq!(
            (points(&store), store.loss_notices()),
            (vec![(0, 1)], vec!["Samples that are cut or garbled were dropped: 1.".into()])
        );
    }
    let packed = gzip((0..2000).map(|index| sample(index) + "\n").collect::<String>().as_bytes());
    let store = store(&packed[..packed.len() / 2]);
    assert!(points(&store).len() > 500 && store.loss_notices()[0].contains("gzip stream is cut"));
}

#[test]
fn samples_are_spread_over_their_second_and_time_never_goes_back() {
    let (first, next) = ("12-31-2024 23:59:59 ", "01-01-2025 00:00:00 ");
    assert_eq!(times_ms(&[first, first, next, next, first, next]), [0, 250, 500, 750, 1000, 1250]);
    assert_eq!(times_ms(&["02-28-2024 23:59:59 ", "03-01-2024 00:00:00 "]), [0, 86_401_000]);
    assert_eq!(
        times_ms(&["12-31-1969 19:00:07 ", next, "01-01-2025 00:00:02 ", "12-31-2024 23:00:00 "]),
        [0, 1000, 3000, 4000]
    );
    assert_eq!(times_ms(&["1700000000 ", "1700000000 ", "1700000002 "]), [0, 500, 2000]);
    assert_eq!(
        times_ms(&["1700000000.125---", &format!("[INFO] [1700000000.5] [node]: {next}"), "1700000001250,"]),
        [0, 375, 1125]
    );
    assert_eq!(times_ms(&["[23:59:58] ", "[00:00:01] ", ""]), [0, 3000, 4000]);
    assert_eq!(times_ms(&["2025-01-01T00:00:00.25Z ", "2025-01-02 00:00:00,5 INFO "]), [0, 86_400_250]);
    assert_eq!(store(format!("{next}{}\n", sample(1))).board().unwrap().wall_clock_ns, 1_735_689_600_000_000_000);
}

#[test]
fn rounding_to_seconds_leaves_a_steady_pace_even_and_a_change_of_pace_stays() {
    let of_times = |true_ms: &[i64]| {
        let stamps: Vec<_> = true_ms.iter().map(|time_ms| format!("{} ", 1_700_000_000 + time_ms / 1000)).collect();
        times_ms(&stamps)
    };
    for (pace_ms, first_ms) in [(109, 700), (520, 0), (1009, 900), (1500, 0)] {
        let found = of_times(&(0..300).map(|index| first_ms + index * pace_ms).collect::<Vec<_>>());
        assert!(found.windows(2).all(|pair| (pair[1] - pair[0]).abs_diff(pace_ms) <= 3), "{pace_ms}: {found:?}");
    }
    let uneven: Vec<_> = (0..100).map(|index| 100 * index).chain((0..10).map(|index| 10_000 + 2000 * index)).collect();
    assert_eq!(of_times(&uneven), uneven);
}

#[test]
fn each_tools_way_to_write_a_time_gives_the_same_pause_wherever_it_stands() {
    const TWO_DAYS_AND_AN_HOUR_MS: i64 = 49 * 3_600_000;

    for [earlier, later] in [
        ["Tue Feb 28 12:30:00 CET 2023", "Thu Mar  2 13:30:00 CET 2023"],
        ["Tue 28 Feb 2023 12:30:00 PM CET", "Thu 02 Mar 2023 01:30:00 PM CET"],
        ["Tue Feb 28 12:30:00 AM +03 2023", "Thu Mar  2 1:30:00 AM +03 2023"],
        ["Tue, 28 Feb 2023 12:30:00 +0100", "Thu, 02 Mar 2023 13:30:00 +0100"],
        ["2023-02-28T12:30:00+01:00", "2023-03-02T13:30:00+01:00"],
        ["2023/02/28 12:30:00", "2023/03/02 13:30:00"],
        ["28.02.2023 12:30:00", "02.03.2023 13:30:00"],
        ["2023年 02月 28日 星期二 12:30:00 CST", "2023年 03月 02日 星期四 13:30:00 CST"],
        ["20230228_123000", "20230302_133000"],
        ["2023-02-28_12-30-00", "2023-03-02_13-30-00"],
        ["1677587400", "1677763800"],
        ["Dec 31 12:30:00", "Jan  2 13:30:00"],
        ["Feb 29 12:30:00.000000", "Mar 02 13:30:00.000000"],
    ] {
        let in_json = "{\"log\":\"#\\n\",\"bytes\":2147483648,\"time\":\"@\"}\n";
        for form in ["@ orin tegrastats[2024]: #\n", "@\n#\n", "#\n@\n\n", "# @\n", "\"#\",@\n", in_json] {
            let line = |stamp, used| form.replace('@', stamp).replace('#', &sample(used));
            let store = store(line(earlier, 1) + &line(later, 2));
            assert_eq!(
                (points(&store), store.remarks()),
                (vec![(0, 1), (TWO_DAYS_AND_AN_HOUR_MS, 2)], vec![]),
                "{}",
                line(later, 2)
            );
        }
    }
    assert_eq!(
        times_ms(&["[   12.500000] orin tegrastats[8]: ", "[90012.750000] orin tegrastats[8]: "]),
        [0, 90_000_250]
    );
    let of_journal = |us: u64| {
        format!("{{\"__MONOTONIC_TIMESTAMP\":\"2000000000\",\"__REALTIME_TIMESTAMP\":\"{us}\",\"MESSAGE\":\"")
    };
    assert_eq!(times_ms(&[of_journal(1_700_000_000_000_000), of_journal(1_700_000_002_500_000)]), [0, 2500]);
}

#[test]
fn a_date_that_could_be_read_in_two_ways_says_so_and_other_output_gives_no_time() {
    let ambiguous = store(format!("03/04/2023 09:00:00 {}\n04/04/2023 10:00:00 {}\n", sample(1), sample(2)));
    assert!(points(&ambiguous)[1].0 == 3_600_000 && ambiguous.remarks()[0].contains("no date that can be read"));
    let between = ["elapsed 00:05:00", "MemTotal: 2147483648", "Script started on Mon 12 Oct 2020 10:00:00 AM CST"];
    assert_eq!(times_ms(&between.map(|line| format!("{line}\n"))), [0, 1000, 2000]);
}

/// Each line of a log, wrapped by `wrap` into pieces.
fn wrapped(log: &str, wrap: impl Fn(&str) -> Vec<String>) -> String {
    log.lines().flat_map(wrap).map(|piece| piece + "\n").collect()
}

#[test]
fn a_log_that_was_wrapped_at_any_width_reads_the_same_or_says_what_it_dropped() {
    let tx1 = include_str!("../../../../../tests/data/tegrastats/tx1.log");
    for log in [&ORIN[..=ORIN.rfind('\n').unwrap()], include_str!("../../../../../tests/data/tegrastats/thor.log"), tx1]
    {
        let expected = all_figures(&store(log));
        for width in (60..200).step_by(if log == tx1 { 1 } else { 3 }) {
            let by_terminal = wrapped(log, |line| {
                line.as_bytes()
                    .chunks(width)
                    .map(|piece| str::from_utf8(piece).unwrap().trim_end().to_owned())
                    .collect()
            });
            let by_forum = wrapped(log, |line| {
                line.split(' ').fold(vec![">".to_owned()], |mut pieces, word| {
                    pieces.extend((pieces[pieces.len() - 1].len() + word.len() > width).then(|| ">".to_owned()));
                    pieces.last_mut().unwrap().extend([" ", word]);
                    pieces
                })
            });
            for form in [by_terminal, by_forum] {
                let (store, found) = (store(form.clone()), all_figures(&store(form.clone())));
                let is_part = !store.is_complete() && found.lines().all(|row| expected.contains(row));
                assert!(
                    found == expected && store.is_complete() || log == tx1 && is_part,
                    "{form}{:?}",
                    store.loss_notices()
                );
            }
        }
    }
}

#[test]
fn a_line_that_is_not_a_samples_rest_is_never_joined_and_a_rest_that_fits_nothing_is_counted() {
    let (start, rest) = ("RAM 1/99MB (lfb 1x4MB) CPU [1%@102] GR3D_FREQ 82%@13", "00 CPU@43C GPU@41C VDD_IN 7/7");
    let whole = all_figures(&store(format!("{start}{rest}\n")));
    for other in ["FPS 30", "Epoch 1/10", "GPU 45% done", "me@orin:~$ top", "42", "CPU@90C GPU@90C VDD_IN 99/99"] {
        let store = store(format!("{start}{rest}\n{other}\n"));
        assert_eq!((all_figures(&store), store.is_complete()), (whole.clone(), !other.contains("VDD")), "{other}");
    }
    for log in [format!("orin: {start}\norin: {rest}\n"), format!("{start}\n{rest}\n{start}\n")] {
        let store = store(log);
        assert!(store.series("gpu.clock").is_none_or(|clock| clock.min_mean_max().unwrap()[0] == 1.3e9));
        assert!(store.loss_notices().concat().contains("may have been wrapped within them were dropped: 1"));
    }
    assert!(store(format!("{start}00 CPU@43C VDD_IN 70\n")).series("engine.vdd_in.clock").is_none());
}

#[test]
fn a_pause_between_two_runs_is_a_hole_and_any_span_can_be_saved() {
    let line =
        |index: usize| format!("{} {}\n", 1_700_000_000 + index + if index < 5 { 0 } else { 3600 }, sample(index));
    let log: String = (0..3000).map(line).collect();
    let whole = store(log.clone());
    let holes: Vec<_> = whole.holes(Log::Readings, &(0..=i64::MAX)).iter().map(|hole| hole.range_ns.clone()).collect();
    assert_eq!(holes, [4_000_000_000..=3_605_000_000_000]);

    let (mut builder, mut part) =
        (crate::edit::ExcerptBuilder::new(&whole, 5_600_000_000_000..=5_602_000_000_000, false), Store::default());
    let mut input = Input::new(Cursor::new(log), Default::default()).unwrap();
    while let Some(frame) = input.next_frame().unwrap() {
        builder.take(&frame).unwrap().iter().for_each(|frame| part.ingest(frame));
    }
    assert_eq!(part.series("memory.used").unwrap().min_mean_max().unwrap()[2], f64::from(2002 << 20));
}

#[test]
fn past_a_limit_comes_a_remark_or_a_refusal() {
    let names: String = (0..2000).map(|index| format!(" RAIL{index} 1/1")).collect();
    let store = store(format!("{}\n{}{names}\n", "x".repeat(5 * MAX_LINE_BYTES), sample(1)));
    assert!(store.all_series().count() <= 512 && store.remarks()[1].contains("past 512 names"));
    assert_eq!(store.loss_notices(), ["Lines of over 1 MiB were skipped: 1."]);
    assert!(matches!(open(std::io::repeat(b'x')), Err(InputError::Unknown)));
    assert!(matches!(open(Cursor::new(sample(1))), Err(InputError::OnlyCutSamples)));
}
