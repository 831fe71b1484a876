//! Fetches from the black box. Each call blocks, and after a break goes on where it was.

use std::io;
use std::time::Duration;

use quinn::{Connection, RecvStream};
use tegralens_protocol::{Frame, MAX_PAYLOAD_BYTES, Payload};
use tokio::runtime::Runtime;

use crate::dialer::{Dialer, RETRY_PAUSE, ask};
use crate::error::broken;
use crate::requests::List;
use crate::{BoxFile, Fetch, Inventory, LinkError, Start, Ticket};

/// How often the caller is asked while nothing comes.
const ASKING_PERIOD: Duration = Duration::from_millis(100);

/// Why a [`Fetcher`] asks whether to go on.
#[derive(Debug)]
pub enum Wait<'a> {
    /// Some time has passed.
    Idle,
    /// The next bytes of the answer have come.
    Received(&'a [u8]),
    /// An attempt has failed. If the error is final, the call ends with it whatever the reply.
    Interrupted(&'a LinkError),
}

/// A viewer that takes no logs. Dropping it says goodbye.
pub struct Fetcher {
    /// Until it is dropped.
    runtime: Option<Runtime>,
    line: Line,
}

struct Line {
    dialer: Dialer,
    connection: Option<Connection>,
}

impl Fetcher {
    /// It connects with the first call.
    pub fn new(ticket: Ticket) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { runtime: Some(runtime), line: Line { dialer: Dialer::new(ticket), connection: None } })
    }

    /// The ticket to remember.
    pub fn ticket(&self) -> &Ticket {
        &self.line.dialer.ticket
    }

    /// What the black box holds. An error from `heed` ends the call.
    pub fn list<E: From<LinkError>>(
        &mut self,
        mut heed: impl FnMut(Wait<'_>) -> Result<(), E>,
    ) -> Result<Inventory, E> {
        let mut answer = Vec::new();
        let take = |wait: Wait<'_>| {
            match wait {
                Wait::Received(bytes) => answer.extend_from_slice(bytes),
                Wait::Interrupted(_) => answer.clear(),
                Wait::Idle => {}
            }
            heed(wait)
        };
        self.request(|_| List, MAX_PAYLOAD_BYTES as u64, take)?;
        Ok(Frame::from_bytes(&answer).and_then(|frame| Inventory::from_frame(&frame)).map_err(LinkError::from)?)
    }

    /// Passes each byte of `file` to `heed` once, or fewer if the file has gone.
    pub fn fetch<E: From<LinkError>>(
        &mut self,
        file: BoxFile,
        heed: impl FnMut(Wait<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.request(|from_byte| Fetch { file, from_byte }, file.bytes, heed)
    }

    /// `request` gets how many bytes have come so far.
    fn request<R: Payload, E: From<LinkError>>(
        &mut self,
        request: impl Fn(u64) -> R,
        max_bytes: u64,
        heed: impl FnMut(Wait<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { runtime: Some(runtime), line } = self else { return Ok(()) };
        let heed = std::cell::RefCell::new(heed);
        let transfer = async {
            let (mut answer, mut received_bytes) = (None, 0);
            while received_bytes < max_bytes {
                let mut buffer = [0; 32 << 10];
                let room = (max_bytes - received_bytes).min(buffer.len() as u64) as usize;
                match line.read(&mut answer, &request(received_bytes), &mut buffer[..room]).await {
                    Ok(None) => break,
                    Ok(Some(bytes)) => {
                        received_bytes += bytes as u64;
                        heed.borrow_mut()(Wait::Received(&buffer[..bytes]))?;
                    }
                    Err(error) if error.is_final() => return Err(error.into()),
                    Err(error) => {
                        heed.borrow_mut()(Wait::Interrupted(&error))?;
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                }
            }
            Ok(())
        };
        let asking = async {
            loop {
                tokio::time::sleep(ASKING_PERIOD).await;
                heed.borrow_mut()(Wait::Idle)?;
            }
        };
        runtime.block_on(async {
            tokio::select! {
                ended = transfer => ended,
                ended = asking => ended,
            }
        })
    }
}

impl Line {
    /// Connects and asks first, where that is needed. After an error both are needed again.
    async fn read(
        &mut self,
        answer: &mut Option<RecvStream>,
        request: &impl Payload,
        buffer: &mut [u8],
    ) -> Result<Option<usize>, LinkError> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.dialer.dial(Start::Never).await?.0,
        };
        let read = async {
            let mut stream = match answer.take() {
                Some(stream) => stream,
                None => ask(&connection, request).await?,
            };
            let bytes = stream.read(buffer).await.map_err(broken)?;
            *answer = Some(stream);
            Ok(bytes)
        };
        let bytes = read.await.map_err(|error| self.dialer.give_up(&connection, error))?;
        self.connection = Some(connection);
        Ok(bytes)
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.block_on(self.line.dialer.say_goodbye());
            // A name lookup cannot be cancelled, and is not worth waiting for.
            runtime.shutdown_background();
        }
    }
}
