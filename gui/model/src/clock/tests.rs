use super::*;

const HOUR_NS: i64 = 3600 * SECOND_NS;
const BERLIN: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

fn wall_ns(iso: &str) -> i64 {
    iso.parse::<Timestamp>().unwrap().as_nanosecond() as i64
}

/// A clock in Berlin that read each time at so many seconds on the axis.
fn clock(readings: &[(i64, &str)]) -> WallClock {
    let mut clock = WallClock::default();
    clock.set_zone(TimeZone::posix(BERLIN).unwrap());
    for (time_s, iso) in readings {
        clock.note_board(time_s * SECOND_NS, &Board { wall_clock_ns: wall_ns(iso), ..Board::default() });
    }
    clock
}

fn find_s(labels: &TimeLabels<'_>, typed: &str) -> Result<i64, String> {
    labels.find(&typed.parse().unwrap(), "it").map(|time_ns| time_ns / SECOND_NS).map_err(|error| error.to_string())
}

fn tick_labels(labels: &TimeLabels<'_>, range_ns: RangeInclusive<i64>, step_ns: i64) -> Vec<String> {
    labels.ticks(&range_ns, step_ns).all.into_iter().map(|(_, label)| label).collect()
}

#[test]
fn times_are_read_as_people_write_them() {
    for (typed, read) in [
        ("3:12", "03:12"),
        (" 03:12:30 ", "03:12:30"),
        ("03:12:30.25", "03:12:30.25"),
        ("2026-12-28 3:12", "2026-12-28 03:12"),
        ("2026-12-28T03:12:07.250+01:00", "2026-12-28 03:12:07.25+01"),
        ("02:30Z", "02:30+00"),
    ] {
        assert_eq!(typed.parse::<TimeOfDay>().unwrap().to_string(), read);
    }
    for typed in
        ["", "3", ":12", "24:00", "03:60", "3:1", "3:12 pm", "28.12.2026 03:12", "2026-02-30 03:12", "03:12[UTC]"]
    {
        assert!(typed.parse::<TimeOfDay>().is_err(), "{typed}");
    }
}

#[test]
fn a_night_goes_through_midnight() {
    let clock = clock(&[(0, "2026-12-27T23:50:20+01:00")]);
    let labels = TimeLabels::new(&clock, 0..=6 * HOUR_NS);
    assert_eq!(
        ["23:50", "00:00", "2026-12-28 03:12:30"].map(|typed| find_s(&labels, typed).unwrap()),
        [0, 580, 12_130]
    );
    assert_eq!(clock.iso(580 * SECOND_NS + 250_000_000).unwrap(), "2026-12-28T00:00:00.250+01:00");
    assert_eq!(tick_labels(&labels, 0..=2 * HOUR_NS, HOUR_NS), ["2026-12-28", "01:00"]);
    assert_eq!(
        find_s(&labels, "23:49").unwrap_err(),
        "23:49 is not in it, which runs from 2026-12-27 23:50:20 to 2026-12-28 05:50:20 CET"
    );
    assert!(find_s(&labels, "2026-12-27 03:12").is_err());

    let seconds = labels.counting_seconds(true);
    assert_eq!(seconds.moment(144_400_000_000, 1_000_000), "2 min 24.400 s");
    assert_eq!(tick_labels(&seconds, 0..=HOUR_NS, HOUR_NS / 2), ["0 s", "30 min", "1 h 0 min"]);
}

#[test]
fn a_time_of_two_days_needs_its_date() {
    let clock = clock(&[(0, "2026-12-27T03:00:00+01:00")]);
    let labels = TimeLabels::new(&clock, 0..=25 * HOUR_NS);
    let error = find_s(&labels, "03:12").unwrap_err();
    assert!(
        error.contains("occurs twice") && error.ends_with("2026-12-27T03:12:00+01:00 or 2026-12-28T03:12:00+01:00")
    );
    assert_eq!(find_s(&labels, "12:00"), Ok(9 * 3600));
    assert_eq!(labels.moment(HOUR_NS, SECOND_NS), "2026-12-27 04:00:00");

    let latest = |typed: &str| typed.parse::<TimeOfDay>().unwrap().latest(&clock, wall_ns("2026-12-28T04:00:00+01:00"));
    assert_eq!(["03:12", "23:50"].map(|it| latest(it).to_string()), ["2026-12-28 03:12", "2026-12-27 23:50"]);
    assert_eq!("00:10".parse::<TimeOfDay>().unwrap().after(&latest("23:50")).to_string(), "2026-12-28 00:10");
}

#[test]
fn daylight_saving_repeats_an_hour_in_autumn_and_skips_one_in_spring() {
    let autumn = clock(&[(0, "2026-10-25T01:00:00+02:00")]);
    let labels = TimeLabels::new(&autumn, 0..=4 * HOUR_NS);
    let error = find_s(&labels, "02:30").unwrap_err();
    assert!(error.contains("01:00:00 CEST to 04:00:00 CET") && error.ends_with("+02:00 or 2026-10-25T02:30:00+01:00"));
    assert_eq!(["02:30+02:00", "02:30+01:00", "03:12"].map(|it| find_s(&labels, it).unwrap()), [5400, 9000, 11_520]);
    assert_eq!([HOUR_NS, 2 * HOUR_NS].map(|it| labels.moment(it, SECOND_NS)), ["02:00:00 CEST", "02:00:00 CET"]);
    assert_eq!(tick_labels(&labels, 0..=3 * HOUR_NS, HOUR_NS), ["01:00", "02:00", "02:00", "03:00"]);

    let spring = clock(&[(0, "2026-03-29T01:00:00+01:00")]);
    let labels = TimeLabels::new(&spring, 0..=6 * HOUR_NS);
    assert!(find_s(&labels, "02:30").unwrap_err().contains("is not in it"));
    assert_eq!(tick_labels(&labels, 0..=6 * HOUR_NS, 2 * HOUR_NS), ["04:00", "06:00", "08:00"]);
}

#[test]
fn a_clock_that_steps_is_followed_in_whatever_order_it_is_read() {
    let readings = [(0, "03:00:00"), (600, "03:10:00.1"), (900, "03:05:00"), (1500, "03:15:00"), (1800, "05:00:00")];
    let readings = readings.map(|(time_s, time)| (time_s, format!("2026-12-28T{time}+01:00")));
    let mut readings = readings.each_ref().map(|(time_s, iso)| (*time_s, iso.as_str()));
    // A greeting has the present time, and comes before all that is older.
    for _ in 0..2 {
        let clock = clock(&readings);
        let labels = TimeLabels::new(&clock, 0..=HOUR_NS);
        assert_eq!(
            [899, 900, 1860].map(|it| labels.short(it * SECOND_NS, SECOND_NS)),
            ["03:14:59", "03:05:00", "05:01:00"]
        );
        assert!(find_s(&labels, "03:12").unwrap_err().ends_with("such as 720s or 1320s"));
        assert!(find_s(&labels, "04:00").unwrap_err().contains("is not in it"));
        assert_eq!(find_s(&labels, "03:17"), Ok(1620));
        let remarks = clock.remarks(&labels, &(0..=HOUR_NS));
        assert!(remarks.len() == 1 && remarks[0].contains("set back by 10 min 0 s, to about 03:05:00"), "{remarks:?}");
        readings.rotate_right(1);
    }
}

#[test]
fn a_boot_into_1970_is_dated_by_a_later_setting_or_by_the_viewer_and_no_other_boot_is() {
    let mut clock = clock(&[(0, "1970-01-01T00:00:20Z")]);
    let error = find_s(&TimeLabels::new(&clock, 0..=HOUR_NS), "03:12").unwrap_err();
    assert!(clock.iso(0).is_none() && error.contains("does not know the time of day"));

    let board = |iso| Board { wall_clock_ns: wall_ns(iso), ..Board::default() };
    clock.begin_boot(HOUR_NS);
    clock.note_board(HOUR_NS, &board("1970-01-01T00:00:00.1Z"));
    clock.note_board(2 * HOUR_NS, &board("2026-12-28T03:00:00+01:00"));
    clock.begin_boot(3 * HOUR_NS);
    clock.note_board(3 * HOUR_NS, &board("2000-01-01T00:00:00Z"));
    assert_eq!(clock.iso(3 * HOUR_NS), None);
    clock.note_viewer(4 * HOUR_NS, wall_ns("2026-12-28T09:00:00+01:00"));
    let labels = TimeLabels::new(&clock, 0..=4 * HOUR_NS);
    assert_eq!([1, HOUR_NS, 3 * HOUR_NS].map(|it| labels.short(it, SECOND_NS)), ["0 s", "02:00:00", "08:00:00"]);
    assert_eq!(clock.remarks(&labels, &(0..=4 * HOUR_NS)).len(), 2);
}

#[test]
fn any_readings_take_bounded_room_and_give_ticks() {
    let (mut random, mut clock) = (fastrand::Rng::with_seed(1), clock(&[]));
    for index in 0..1100 {
        if random.u8(..20) == 0 {
            clock.begin_boot(index * SECOND_NS);
        }
        clock.note_board(index * SECOND_NS, &Board { wall_clock_ns: random.i64(..), ..Board::default() });
    }
    let labels = TimeLabels::new(&clock, 0..=1100 * SECOND_NS);
    assert!(clock.stretches.len() <= MAX_READINGS + 1 && clock.iso(0).is_none());
    assert!(labels.ticks(&(0..=1100 * SECOND_NS), 100 * SECOND_NS).all.len() <= 15);
    assert!(find_s(&labels, "2026-12-28 03:12").is_err());
}
