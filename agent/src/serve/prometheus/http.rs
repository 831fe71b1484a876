//! As much of HTTP/1.1 as a scrape needs: one request for each connection. Anyone who can reach the port may send
//! anything.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// The oldest connection is closed to make room, so that clients who only hold one open cannot keep a scrape out.
const MAX_CONNECTIONS: usize = 16;

const MAX_REQUEST_BYTES: usize = 8 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

/// The least time between two pages, since making one holds up the sampler.
const PAGE_PAUSE: Duration = Duration::from_millis(50);

struct MetricsServer<F> {
    page: F,
    next_page: Mutex<Instant>,
}

pub(super) async fn serve(listener: TcpListener, page: impl Fn() -> String + Send + Sync + 'static) {
    let server = Arc::new(MetricsServer { page, next_page: Mutex::new(Instant::now()) });
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Accepting fails for lack of file descriptors or memory.
            sleep(Duration::from_millis(500)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front().iter().for_each(JoinHandle::abort);
        }
        connections.push_back(tokio::spawn(timeout(PATIENCE, Arc::clone(&server).answer(stream))));
        // Yielding lets the connection read its request before more are accepted.
        tokio::task::yield_now().await;
    }
}

impl<F: Fn() -> String> MetricsServer<F> {
    async fn answer(self: Arc<Self>, mut stream: TcpStream) -> std::io::Result<()> {
        let request = read_request(&mut stream).await?;
        let request = request.as_ref().map(|(method, path)| (method.as_str(), path.split('?').next().unwrap_or(path)));
        let (status, body) = match request {
            None => ("400 Bad Request", "This is plain HTTP. Ask for /metrics.\n".to_owned()),
            Some(("GET" | "HEAD", "/metrics")) => {
                let mut next_page = self.next_page.lock().await;
                sleep_until(*next_page).await;
                *next_page = Instant::now() + PAGE_PAUSE;
                ("200 OK", (self.page)())
            }
            Some(("GET" | "HEAD", _)) => ("404 Not Found", "tegralens serves only /metrics.\n".to_owned()),
            Some(_) => ("405 Method Not Allowed", "Use GET.\n".to_owned()),
        };
        let mut response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
             X-Content-Type-Options: nosniff\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
            body.len()
        );
        response.extend((!matches!(request, Some(("HEAD", _)))).then_some(body));
        stream.write_all(response.as_bytes()).await?;
        stream.shutdown().await
    }
}

/// Reads a request's method and path. Returns `None` for what is no HTTP request.
async fn read_request(stream: &mut TcpStream) -> std::io::Result<Option<(String, String)>> {
    let (mut bytes, mut length) = (vec![0; MAX_REQUEST_BYTES], 0);
    loop {
        match stream.read(&mut bytes[length..]).await? {
            0 => return Ok(None),
            read => length += read,
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..length]) {
            Ok(httparse::Status::Complete(_)) => {
                return Ok(request.method.map(String::from).zip(request.path.map(String::from)));
            }
            Ok(httparse::Status::Partial) if length < MAX_REQUEST_BYTES => {}
            _ => return Ok(None),
        }
    }
}
