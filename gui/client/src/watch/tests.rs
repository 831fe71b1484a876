//! What becomes of incidents and alerts when disks, commands and webhooks fail. The time is made up.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::keeper::Keeper;
use super::{Capture, Recipient, Update};
use crate::incidents::{AlertState, Record, Status, incidents_in};

const GOLDEN: &str = include_str!("../../../../tests/data/golden/1/incident.json");

fn begun(number: u64) -> Update {
    let golden = Record::parse(GOLDEN.as_bytes()).unwrap();
    let record = Record {
        incident: format!("{number:06}-undated-oom_kill"),
        status: Status::Open,
        count: 1,
        alerts: Vec::new(),
        ..golden
    };
    Update { record, capture: Some(Capture { recording: vec![1; 100_000], page: b"page".to_vec() }) }
}

fn open(directory: &Path, recipient: &Recipient, now: Instant) -> Keeper {
    Keeper::open(directory, 256 << 10, std::slice::from_ref(recipient), now).unwrap()
}

/// Lets the tries that are due at `now` come to their end.
fn send(keeper: &mut Keeper, now: Instant) {
    keeper.poll(now);
    while keeper.is_sending() {
        std::thread::sleep(Duration::from_millis(5));
        keeper.poll(now);
    }
}

fn stored(directory: &Path) -> Vec<Record> {
    incidents_in(directory).unwrap().0.into_iter().map(|incident| incident.record).collect()
}

/// Starts a webhook that answers with these statuses, and then is gone. Its thread returns the bodies.
fn webhook(statuses: &'static [u16]) -> (Recipient, std::thread::JoinHandle<Vec<Value>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let recipient = Recipient::webhook(&format!("http://{}/secret", listener.local_addr().unwrap())).unwrap();
    let answer = move |status: &u16| {
        let mut request = BufReader::new(listener.accept().unwrap().0);
        let head: Vec<_> = request.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert!(head[0].starts_with("POST /secret ") && head.contains(&"content-type: application/json".to_owned()));
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        let body = serde_json::from_reader(request.by_ref().take(length)).unwrap();
        write!(request.get_mut(), "HTTP/1.1 {status} So\r\nlocation: /\r\ncontent-length: 0\r\n\r\n").unwrap();
        body
    };
    (recipient, std::thread::spawn(move || statuses.iter().map(answer).collect()))
}

#[test]
fn format_1_opens_whole() {
    let record = Record::parse(GOLDEN.as_bytes()).unwrap();
    assert_eq!(serde_json::to_value(&record).unwrap(), serde_json::from_str::<Value>(GOLDEN).unwrap());
    assert_eq!((record.number(), record.text("kind")), (5, "oom_kill".to_owned()));
}

#[test]
fn a_webhook_that_fails_for_a_while_gets_the_alerts_in_their_order() {
    let (directory, now, (recipient, bodies)) =
        (tempfile::tempdir().unwrap(), Instant::now(), webhook(&[503, 429, 200, 204]));
    let mut keeper = open(directory.path(), &recipient, now);
    keeper.take(begun(1), now);
    keeper.take(Update { record: Record { status: Status::Ended, count: 7, ..begun(1).record }, capture: None }, now);
    (0..3).for_each(|minutes| send(&mut keeper, now + Duration::from_mins(minutes)));
    let bodies = bodies.join().unwrap();
    assert_eq!(Vec::from_iter(bodies.iter().map(|body| &body["status"])), ["open", "open", "open", "ended"]);
    assert!(bodies[3]["count"] == 7 && bodies[3]["text"].as_str().unwrap().contains("ended, seen 7 times"));
    assert_eq!(stored(directory.path())[0].outcome(), "ended, 7 times");
}

#[test]
fn a_dead_webhook_is_given_up_and_that_is_stored_counted_and_told_later() {
    let (directory, now, (dead, gone)) = (tempfile::tempdir().unwrap(), Instant::now(), webhook(&[500; 8]));
    let mut keeper = open(directory.path(), &dead, now);
    keeper.take(begun(1), now);
    for minutes in 0..50 {
        send(&mut keeper, now + Duration::from_mins(minutes));
    }
    assert_eq!((gone.join().unwrap().len(), keeper.add_to(Default::default()).undelivered), (8, 1));
    assert_eq!(
        stored(directory.path())[0].outcome(),
        "open, not told by webhook: it answered 500 Internal Server Error"
    );

    // A redirect and a refusal are final.
    let (back, bodies) = webhook(&[302, 404]);
    keeper.outboxes[0].recipient = back;
    [2, 3].into_iter().for_each(|number| keeper.take(begun(number), now));
    send(&mut keeper, now);
    assert!(
        bodies.join().unwrap()[0]["text"].as_str().unwrap().ends_with("Earlier alerts that were not delivered: 1.")
    );
    assert_eq!(keeper.add_to(Default::default()).undelivered, 3);
}

#[test]
fn an_alert_that_waits_at_a_power_cut_is_sent_by_the_next_watcher() {
    let (directory, now, (recipient, bodies)) = (tempfile::tempdir().unwrap(), Instant::now(), webhook(&[200]));
    open(directory.path(), &recipient, now).take(begun(1), now);
    std::fs::write(directory.path().join(".tegralens-half-written"), "").unwrap();
    // Another test's command may hold the lock for the moment in which it starts.
    let mut keeper =
        std::iter::repeat_with(|| Keeper::open(directory.path(), 1 << 20, std::slice::from_ref(&recipient), now))
            .flatten()
            .next()
            .unwrap();
    send(&mut keeper, now);
    assert!(Path::new(bodies.join().unwrap()[0]["page"].as_str().unwrap()).exists());
    assert_eq!(
        (stored(directory.path())[0].alerts[0].state, directory.path().read_dir().unwrap().count()),
        (AlertState::Sent, 3)
    );
}

#[test]
fn what_never_answers_is_ended_at_the_time_limit() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = Recipient::webhook(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
    let unread = "x".repeat(1 << 20).into();
    for (recipient, reason) in [(silent, "no answer"), (Recipient::Exec("sleep 1000 | cat".into()), "was killed")] {
        assert!(recipient.tell(&unread, Duration::from_millis(50)).unwrap_err().reason.contains(reason));
    }
}

#[test]
fn an_incident_that_the_disk_refuses_is_told_at_once_and_saved_later() {
    let (parent, now, (recipient, bodies)) = (tempfile::tempdir().unwrap(), Instant::now(), webhook(&[200]));
    let directory = parent.path().join("incidents");
    let mut keeper = open(&directory, &recipient, now);
    std::fs::remove_dir(&directory).unwrap();
    keeper.take(begun(1), now);
    send(&mut keeper, now);
    let body = bodies.join().unwrap().remove(0);
    assert!(body["page"].is_null() && body["text"].as_str().unwrap().contains("It is not saved yet"));
    assert!(keeper.problem().unwrap().contains("Linux killed camera_node"));

    std::fs::create_dir(&directory).unwrap();
    keeper.poll(now + Duration::from_mins(1));
    assert_eq!((incidents_in(&directory).unwrap().0[0].files.len(), keeper.problem()), (3, None));
}

#[test]
fn the_oldest_incidents_make_room_and_no_other_file_does() {
    let (directory, now) = (tempfile::tempdir().unwrap(), Instant::now());
    let mut keeper = Keeper::open(directory.path(), 256 << 10, &[], now).unwrap();
    let others = ["run.mcap", "000001-my-notes.json"].map(|name| directory.path().join(name));
    others.iter().for_each(|path| std::fs::write(path, vec![0; 300_000]).unwrap());
    (1..=5).for_each(|number| keeper.take(begun(number), now));
    assert_eq!(Vec::from_iter(stored(directory.path()).iter().map(Record::number)), [4, 5]);
    assert!(others.iter().all(|path| path.exists()));

    keeper.take(Update { capture: Some(Capture { recording: vec![1; 300_000], page: vec![1] }), ..begun(6) }, now);
    assert_eq!(stored(directory.path())[2].outcome(), "open, its recording was larger than --size allows");
}
