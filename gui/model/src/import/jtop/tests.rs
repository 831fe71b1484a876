use serde_json::{Value, json};

use crate::import::tests::{gzipped, report_of};

const THREE: &str = include_str!("../../../../../tests/data/jtop/3.1.4.csv");
const EARLY_FOUR: &str = include_str!("../../../../../tests/data/jtop/4.1.5.csv");
const MISNAMED_RAIL: &str = include_str!("../../../../../tests/data/jtop/4.2.4.csv");
const CURRENT: &str = include_str!("../../../../../tests/data/jtop/4.3.2.csv");

fn maxima(log: &str, names: &str) -> Value {
    let report = report_of(log).unwrap();
    assert_eq!((&report["complete"], &report["started_at"]), (&json!(true), &json!("2026-01-05T14:03:07.512")));
    names.split(' ').map(|name| report["metrics"][name]["max"].clone()).collect()
}

#[test]
fn each_release_is_read_in_its_own_units_and_without_its_faulty_columns() {
    let names = "gpu.load memory.used swap.used emc.load power.total engine.ape.clock";
    assert_eq!(maxima(THREE, names), json!([99.0, 1_503_072.0 * 1024.0, 15.0 * 1_048_576.0, null, 7.1, 25e6]));
    assert_eq!(maxima(EARLY_FOUR, names), json!([99.0, 2_503_072.0 * 1024.0, 0.0, 10.0, 7.1, 150e6]));
    assert_eq!(maxima(CURRENT, names), json!([99.3, null, null, null, 7.1, 174e6]));

    let names = "engine.nvenc.clock engine.nvjpg.clock iram.used cpu.load cpu.online cpu.2.load fan.pwm";
    assert_eq!(maxima(THREE, names), json!([716e6, 627.2e6, null, 41.5, 2.0, null, 39.216]));
    let names = "memory.used_share power.VDD_SOC power.tj temperature.tj temperature.cv0 jetson_clocks";
    assert_eq!(maxima(CURRENT, names), json!([43.75, 1.4, null, 51.531, null, 0.0]));
    assert_eq!(maxima(MISNAMED_RAIL, names), json!([43.75, null, null, 51.531, null, 0.0]));
    assert!(report_of(MISNAMED_RAIL).unwrap()["remarks"].to_string().contains("left out: EMC, Power tj."));
}

#[test]
fn a_log_as_a_spreadsheet_saves_it_reads_like_the_clean_one() {
    let (clean, (head, rows)) = (report_of(CURRENT).unwrap(), CURRENT.split_once('\n').unwrap());
    let in_german = |line: &str| {
        let (time, numbers) = line.rsplit_once('"').unwrap();
        time.replacen(',', ";", 1)
            + "\""
            + &numbers.replace(',', ";").replace('.', ",").replace(";1400;", ";1.400;")
            + "\n"
    };
    let in_utf16 = CURRENT.replace(",\"2 days,", ",\"2 days").replace(',', "\t");
    let variants = [
        format!("\u{feff}{CURRENT}").into_bytes(),
        format!("Run 7\n\n{head}\n,,,\n{rows}Total,,126{}\n", ",".repeat(20)).into_bytes(),
        (head.replace(',', ";") + "\n" + &rows.lines().map(in_german).collect::<String>()).into_bytes(),
        [0xfeff].into_iter().chain(in_utf16.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
        CURRENT.replace("-256", "−256").replace(",0.25,", ",25%,").trim_end().into(),
        CURRENT.replace("\n2026-01-05 14:03:10,", &format!("\n{head}\n2026-01-05 14:03:10,")).into_bytes(),
        gzipped(CURRENT),
    ];
    for (index, variant) in variants.iter().enumerate() {
        assert_eq!(report_of(variant).unwrap(), clean, "{index}");
    }
}

#[test]
fn what_is_cut_or_impossible_is_dropped_and_counted() {
    let count = |log: &str, metric: &str| {
        let report = report_of(log).unwrap();
        assert_eq!(report["complete"], false, "{log}");
        report["metrics"][metric]["count"].clone()
    };
    assert_eq!(count(&CURRENT[..CURRENT.len() - 13], "power.total"), 3);
    assert_eq!(count(&CURRENT.replace(",66.2,", ",662,"), "gpu.load"), 3);
    assert_eq!(count(&CURRENT.replace(",66.2,", ",66,2,"), "power.total"), 3);
    assert_eq!(count("time,CPU1,Power TOT\n2026-01-05 14:03:07,1,4100\n2026-01-05 14:03:08,1,41", "power.total"), 1);
}

#[test]
fn times_that_a_spreadsheet_has_ruined_are_refused_with_the_fix() {
    let log =
        |time: fn(usize) -> String| format!("time,CPU1\n{}", (0..60).map(|it| time(it) + ",5\n").collect::<String>());
    assert!(report_of(log(|second| format!("2026-01-05 14:03:{second:02}"))).is_ok());
    assert!(report_of(log(|second| format!("03:{second:02}.5"))).unwrap_err().contains("yyyy-mm-dd hh:mm:ss"));
    assert!(report_of(log(|_| "2026-01-05 14:03".into())).unwrap_err().contains("yyyy-mm-dd hh:mm:ss"));
    assert!(report_of(log(|it| format!("2026-01-05 14:03:{:02}", 59 - it))).unwrap_err().contains("Sort them"));
    assert!(report_of("time,CPU1\n").unwrap_err().contains("no whole row"));
    assert!(report_of("time,speed\n1,2\n").unwrap_err().contains("not a tegralens recording"));
}

#[test]
fn a_total_that_counts_a_rail_twice_is_mended() {
    let head = "time,Power VDD_GPU_SOC,Power VDD_CPU_CV,Power VIN_SYS_5V0,Power VDDQ_VDD2_1V8AO,Power TOT";
    let total = |row: &str| {
        report_of(format!("{head}\n2026-01-05 14:03:07,{row}\n")).unwrap()["metrics"]["power.total"]["max"].clone()
    };
    assert_eq!([total("3000,2000,4000,500,9500"), total("3000,2000,4000,500,12000")], [9.0, 12.0]);
}
