//! Takes in kernels over QUIC on loopback as fast as they will go, while the window follows them.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use tegralens::Headless;
use tegralens_link::{Event, Identity, Listener, Start, Subscription, Ticket};
use tegralens_protocol::{Frame, Log};
use tegralens_tests::MadeUpBoard;

use crate::{frames, resident_bytes, spread};

const KERNELS_PER_SECOND: u64 = 2_000_000;
const TICKS: usize = 500;

/// As often as a following window draws.
const FRAME_PERIOD: Duration = Duration::from_millis(25);

/// Sends all `frames` to one viewer, from a thread of its own.
fn serve(frames: Vec<Frame>) -> Ticket {
    let (sender, ticket) = mpsc::channel();
    let serve = async move {
        let identity = Identity::generate().unwrap();
        let listener = Listener::bind(([127, 0, 0, 1], 0).into(), &identity).unwrap();
        let ticket = Ticket::new(listener.address().unwrap().to_string(), &identity);
        sender.send(ticket.clone()).unwrap();
        let mut viewer = listener.accept().await.unwrap().authenticate(ticket.secret).await.unwrap();
        let mut streams = viewer.welcome(0, Default::default(), false, &MadeUpBoard::greeting()).await.unwrap();
        for frame in &frames {
            streams[frame.log() as usize].send(frame).await.unwrap();
        }
        while viewer.next_request().await.is_some() {}
    };
    std::thread::spawn(|| tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve));
    ticket.recv().unwrap()
}

pub(crate) fn measure() {
    let mut board = MadeUpBoard::new(KERNELS_PER_SECOND);
    let all: Vec<_> = (0..TICKS).flat_map(|_| board.tick()).collect();
    let last = all.iter().rfind(|frame| frame.log() == Log::Activity).unwrap().position().unwrap();
    let millions = board.kernels() as f64 / 1e6;
    println!("{millions:.1} million kernels, live");

    let (ticket, before_bytes, started) = (serve(all.clone()), resident_bytes(), Instant::now());
    let mut window = Headless::open(ticket.reveal().as_ref()).unwrap();
    let (mut times, mut cpu_times) = (Vec::new(), Vec::new());
    while window.with_store(|store| store.activity().revision) < last.tally {
        std::thread::sleep(FRAME_PERIOD);
        let drawn = Instant::now();
        cpu_times.push(frames::draw(&mut window, Vec::new()));
        times.push(drawn.elapsed());
    }
    let (rate, bytes) =
        (millions / started.elapsed().as_secs_f64(), (resident_bytes() - before_bytes) / millions / 1e6);
    let lost = window.with_store(|store| store.losses().kernels);
    println!(
        "  Taking in            {rate:.1} million a second, {lost} lost; {bytes:.1} B a kernel with the frames kept for saving"
    );
    println!("  A frame, with waits  {}", spread(times));
    println!("  Its CPU time         {}", spread(cpu_times));
    drop(window);

    let (ticket, (sender, done), started) = (serve(all), mpsc::channel(), Instant::now());
    let handle = move |event| {
        if matches!(event, Event::Frame(frame) if frame.log() == Log::Activity && frame.position() == Some(last)) {
            sender.send(()).unwrap();
        }
    };
    let _subscription = Subscription::start(ticket, Start::Oldest, handle).unwrap();
    done.recv().unwrap();
    println!(
        "  Baseline             receiving alone, {:.0} million a second",
        millions / started.elapsed().as_secs_f64()
    );
}
