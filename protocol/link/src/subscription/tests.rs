//! Both ends on loopback, with one of them misbehaving.

use std::net::Ipv4Addr;
use std::sync::Arc;

use quinn::{ConnectionError, Endpoint};
use tegralens_protocol::{Board, DecodeError, Payload, Position};
use tokio::sync::mpsc;

use super::*;
use crate::handshake::{Close, Hello};
use crate::identity::Identity;
use crate::server::Listener;
use crate::tls::{self, PinnedKey};

fn listen() -> (Listener, Ticket) {
    let identity = Identity::generate().unwrap();
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &identity).unwrap();
    let ticket = Ticket::new(listener.address().unwrap().to_string(), &identity);
    (listener, ticket)
}

fn subscribe(ticket: &Ticket) -> (Subscription, mpsc::UnboundedReceiver<Event>) {
    let (events, received) = mpsc::unbounded_channel();
    (Subscription::start(ticket.clone(), Start::Now, move |event| drop(events.send(event))).unwrap(), received)
}

#[tokio::test]
async fn the_board_is_reached_behind_a_silent_address_and_a_stranger() {
    let ((listener, mut ticket), (stranger, _)) = (listen(), listen());
    let silent = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    ticket.addresses = vec![format!("localhost:{}", ticket.port())];
    [stranger.address(), silent.local_addr()].into_iter().for_each(|it| ticket.prefer(it.unwrap().to_string()));
    let (_subscription, mut events) = subscribe(&ticket);

    let secret = ticket.secret;
    assert!(stranger.accept().await.unwrap().authenticate(secret).await.is_none());
    let mut viewer = listener.accept().await.unwrap().authenticate(secret).await.unwrap();
    let _streams = viewer.welcome(1, Default::default(), true, &Board::default().to_frame(1).unwrap()).await.unwrap();
    let Event::Connected(to_remember, _) = events.recv().await.unwrap() else {
        panic!("an address that failed was reported")
    };
    assert_eq!(to_remember, Ticket { announces: true, ..ticket });
}

#[tokio::test]
async fn oversized_frame_ends_the_connection_and_the_viewer_resumes_after_its_last_frame() {
    let (listener, ticket) = listen();
    let (_subscription, mut events) = subscribe(&ticket);
    let board = Board::default().to_frame(1).unwrap();
    let position = Position { sequence: 8, tally: 80 };

    let mut viewer = listener.accept().await.unwrap().authenticate(ticket.secret).await.unwrap();
    let [mut readings, _activity] = viewer.welcome(42, Default::default(), false, &board).await.unwrap();
    readings.send(&board.clone().stamped(Log::Readings, 0, position)).await.unwrap();
    readings.0.write_all(&u32::MAX.to_le_bytes()).await.unwrap();

    let error = loop {
        if let Event::Disconnected(error) = events.recv().await.unwrap() {
            break error;
        }
    };
    assert_eq!(error, LinkError::Malformed(DecodeError::Oversized(u32::MAX as usize)));
    let again = listener.accept().await.unwrap().authenticate(ticket.secret).await.unwrap();
    assert_eq!(again.start, Start::Resume { run_id: 42, positions: [position, Position::default()] });
}

#[tokio::test]
async fn a_bad_hello_gets_no_byte_and_the_next_viewer_is_served() {
    let (listener, ticket) = listen();
    let wrong = Hello { secret: Identity::generate().unwrap().secret(), start: Start::Oldest }.to_frame(0).unwrap();
    let cases = [
        (wrong.as_bytes().to_vec(), Close::WrongSecret),
        (b"GET /".to_vec(), Close::Malformed),
        (vec![255; 2000], Close::Malformed),
    ];
    for (hello, refusal) in cases {
        let call = async {
            let endpoint = Endpoint::client((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
            let config = tls::client_config(Arc::new(PinnedKey::new(ticket.fingerprint))).unwrap();
            let connection = endpoint.connect_with(config, listener.address().unwrap(), "x").unwrap().await.unwrap();
            let (mut question, _answer) = connection.open_bi().await.unwrap();
            question.write_all(&hello).await.unwrap();
            question.finish().unwrap();
            (connection.closed().await, connection.stats().frame_rx.stream)
        };
        let serve = async { listener.accept().await.unwrap().authenticate(ticket.secret).await.is_some() };
        let ((closed, stream_frames), was_let_in) = tokio::join!(call, serve);
        assert!(!was_let_in);
        assert_eq!(stream_frames, 0);
        assert!(matches!(closed, ConnectionError::ApplicationClosed(close) if close.error_code == refusal.code()));
    }
    let _good = subscribe(&ticket);
    assert!(listener.accept().await.unwrap().authenticate(ticket.secret).await.is_some());
}

#[tokio::test]
async fn an_agent_with_another_key_never_hears_the_secret() {
    let (listener, real) = listen();
    let ticket = Ticket { fingerprint: Identity::generate().unwrap().fingerprint(), ..real };
    let (_subscription, mut events) = subscribe(&ticket);
    assert!(listener.accept().await.unwrap().authenticate(ticket.secret).await.is_none());
    assert!(matches!(events.recv().await, Some(Event::Disconnected(LinkError::AnotherKey(_)))));
    assert!(events.recv().await.is_none(), "it does not try again");
}

#[tokio::test]
async fn a_hundred_callers_who_say_nothing_do_not_keep_a_viewer_out() {
    let (listener, ticket) = listen();
    let (address, secret, (viewers, mut let_in)) = (listener.address().unwrap(), ticket.secret, mpsc::channel(1));
    tokio::spawn(async move {
        while let Some(caller) = listener.accept().await {
            let viewers = viewers.clone();
            tokio::spawn(async move { viewers.send(caller.authenticate(secret).await?).await.ok() });
        }
    });
    let (endpoint, mut silent) = (Endpoint::client((Ipv4Addr::LOCALHOST, 0).into()).unwrap(), Vec::new());
    for _ in 0..100 {
        let config = tls::client_config(Arc::new(PinnedKey::new(ticket.fingerprint))).unwrap();
        silent.push(endpoint.connect_with(config, address, "x").unwrap().await.unwrap());
    }
    let (_subscription, mut events) = subscribe(&ticket);
    let _viewer = let_in.recv().await.unwrap();
    assert!(events.try_recv().is_err(), "its first attempt was refused");
    assert!(silent.iter().filter(|connection| connection.close_reason().is_none()).count() <= 32);
}
