//! Downloads the files of the black box and of incidents. Each call blocks, and resumes where it was after the connection breaks.

use std::io;
use std::time::{Duration, SystemTime};

use quinn::{Connection, RecvStream};
use tegralens_protocol::{DecodeError, Frame, MAX_PAYLOAD_BYTES, Payload};
use tokio::runtime::Runtime;

use crate::connector::{Connector, RETRY_PAUSE, ask};
use crate::error::{LinkError, broken};
use crate::handshake::Start;
use crate::requests::{AskVersions, BlackBoxFile, Fetch, Inventory, List, Versions};
use crate::ticket::Ticket;
use crate::watching::{FetchIncidentFile, IncidentFile, IncidentFiles, ListIncidents};

/// While no data arrives, the caller gets a chance to cancel this often.
const IDLE_REPORT_PERIOD: Duration = Duration::from_millis(100);

/// What a [`Fetcher`] reports to its caller, which can cancel by returning an error.
#[derive(Debug)]
pub enum FetchProgress<'a> {
    /// Some time has passed.
    Idle,
    /// The next bytes of the answer have come.
    Received(&'a [u8]),
    /// An attempt has failed. If the error is final, the call ends with it whatever the reply.
    Interrupted(&'a LinkError),
}

/// A viewer that only makes requests and receives no logs. Dropping it closes the connection.
pub struct Fetcher {
    /// This is `None` only while the fetcher is being dropped.
    runtime: Option<Runtime>,
    requester: Requester,
}

struct Requester {
    connector: Connector,
    connection: Option<Connection>,
    greeting: Option<(Frame, SystemTime)>,
}

impl Fetcher {
    /// Creates a fetcher, which connects when it is first used.
    pub fn new(ticket: Ticket) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            runtime: Some(runtime),
            requester: Requester { connector: Connector::new(ticket), connection: None, greeting: None },
        })
    }

    /// The ticket to remember.
    pub fn ticket(&self) -> &Ticket {
        &self.requester.connector.ticket
    }

    /// The `Board` wire frame with which the agent last greeted, and when that came.
    pub fn greeting(&self) -> Option<&(Frame, SystemTime)> {
        self.requester.greeting.as_ref()
    }

    /// Lists the files of the black box. An error from `on_progress` ends the call.
    pub fn list<E: From<LinkError>>(
        &mut self,
        on_progress: impl FnMut(FetchProgress<'_>) -> Result<(), E>,
    ) -> Result<Inventory, E> {
        let inventory = self.ask(|| List, on_progress)?;
        Ok(inventory.ok_or(LinkError::Malformed(DecodeError::Malformed("the list of the black box is empty")))?)
    }

    /// Lists the files of the board's incidents, unless the agent's release has none.
    pub fn list_incidents<E: From<LinkError>>(
        &mut self,
        on_progress: impl FnMut(FetchProgress<'_>) -> Result<(), E>,
    ) -> Result<Option<IncidentFiles>, E> {
        self.ask(|| ListIncidents, on_progress)
    }

    /// Returns the versions of the board's software, unless the agent's release does not tell them.
    pub fn versions<E: From<LinkError>>(
        &mut self,
        on_progress: impl FnMut(FetchProgress<'_>) -> Result<(), E>,
    ) -> Result<Option<Versions>, E> {
        self.ask(|| AskVersions, on_progress)
    }

    /// Sends a request whose answer is one wire frame. An agent that does not know the request answers with nothing.
    fn ask<R: Payload, A: Payload, E: From<LinkError>>(
        &mut self,
        request: fn() -> R,
        mut on_progress: impl FnMut(FetchProgress<'_>) -> Result<(), E>,
    ) -> Result<Option<A>, E> {
        let mut answer = Vec::new();
        let take = |wait: FetchProgress<'_>| {
            match wait {
                FetchProgress::Received(bytes) => answer.extend_from_slice(bytes),
                FetchProgress::Interrupted(_) => answer.clear(),
                FetchProgress::Idle => {}
            }
            on_progress(wait)
        };
        self.request(|_| request(), MAX_PAYLOAD_BYTES as u64, take)?;
        let decode = || Frame::from_bytes(&answer).and_then(|frame| A::from_frame(&frame)).map_err(LinkError::from);
        Ok((!answer.is_empty()).then(decode).transpose()?)
    }

    /// Passes each byte of an incident's file to `on_progress` once, or fewer if the file has changed.
    pub fn fetch_incident_file<E: From<LinkError>>(
        &mut self,
        file: &IncidentFile,
        on_progress: impl FnMut(FetchProgress<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.request(|from_byte| FetchIncidentFile { file: file.clone(), from_byte }, file.bytes, on_progress)
    }

    /// Passes each byte of `file` to `on_progress` once, or fewer if the file has gone.
    pub fn fetch<E: From<LinkError>>(
        &mut self,
        file: BlackBoxFile,
        on_progress: impl FnMut(FetchProgress<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.request(|from_byte| Fetch { file, from_byte }, file.bytes, on_progress)
    }

    /// Sends a request and passes on its answer. After a break, `request` builds a new one from the number of bytes
    /// received so far.
    fn request<R: Payload, E: From<LinkError>>(
        &mut self,
        request: impl Fn(u64) -> R,
        max_bytes: u64,
        on_progress: impl FnMut(FetchProgress<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { runtime: Some(runtime), requester } = self else { return Ok(()) };
        let on_progress = std::cell::RefCell::new(on_progress);
        let transfer = async {
            let (mut answer, mut received_bytes) = (None, 0);
            while received_bytes < max_bytes {
                let mut buffer = [0; 32 << 10];
                let room = (max_bytes - received_bytes).min(buffer.len() as u64) as usize;
                match requester.read(&mut answer, &request(received_bytes), &mut buffer[..room]).await {
                    Ok(None) => break,
                    Ok(Some(bytes)) => {
                        received_bytes += bytes as u64;
                        on_progress.borrow_mut()(FetchProgress::Received(&buffer[..bytes]))?;
                    }
                    Err(error) if error.is_final() => return Err(error.into()),
                    Err(error) => {
                        on_progress.borrow_mut()(FetchProgress::Interrupted(&error))?;
                        tokio::time::sleep(RETRY_PAUSE).await;
                    }
                }
            }
            Ok(())
        };
        let idle_reports = async {
            loop {
                tokio::time::sleep(IDLE_REPORT_PERIOD).await;
                on_progress.borrow_mut()(FetchProgress::Idle)?;
            }
        };
        runtime.block_on(async {
            tokio::select! {
                ended = transfer => ended,
                ended = idle_reports => ended,
            }
        })
    }
}

impl Requester {
    /// Reads the next bytes of the answer. If there is no connection or no answer yet, as after an error, it first
    /// connects and sends the request.
    async fn read(
        &mut self,
        answer: &mut Option<RecvStream>,
        request: &impl Payload,
        buffer: &mut [u8],
    ) -> Result<Option<usize>, LinkError> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let (connection, _, greeting) = self.connector.connect(Start::Never).await?;
                self.greeting = Some((greeting, SystemTime::now()));
                connection
            }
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
        let bytes = read.await.map_err(|error| self.connector.close_after(&connection, error))?;
        self.connection = Some(connection);
        Ok(bytes)
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.block_on(self.requester.connector.disconnect());
            // A name lookup cannot be cancelled, and is not worth waiting for.
            runtime.shutdown_background();
        }
    }
}
