//! `tegralens boards`: lists, adds and forgets remembered boards.

use std::io::Write;

use anyhow::ensure;
use tegralens_client::boards::{self, Boards};
use tegralens_client::{greeting, source};
use tegralens_common::text::{printable, printable_json};
use tegralens_link::{Fingerprint, Ticket};

use super::arguments::BoardArgument;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct BoardList {
    #[command(flatten)]
    listing: Listing,
    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(clap::Args)]
struct Listing {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Print their names and addresses, but no secret; this is the default
    List(Listing),
    /// Remember a board, or give one that is remembered another name
    Add {
        #[command(flatten)]
        board: BoardArgument,
        /// What to call it [default: connect, and take its host name]
        #[arg(long, value_parser = boards::parse_name)]
        name: Option<String>,
    },
    /// Forget a board. Its ticket still works until it is rotated
    Forget {
        /// As it is listed
        name: String,
    },
}

impl BoardList {
    pub(crate) fn run(self, boards: &Boards) -> anyhow::Result<()> {
        match self.verb.unwrap_or(Verb::List(self.listing)) {
            Verb::List(Listing { json }) => list(boards, json),
            Verb::Add { board, name } => {
                log::info!("Remembered as {}.", printable(&add(boards, board.ticket(boards)?, name)?));
                Ok(())
            }
            Verb::Forget { name } => {
                let was_known = forget(boards, source::ticket_of(&name, boards)?.fingerprint)?;
                ensure!(was_known, "that board is not remembered. `tegralens boards` lists those that are");
                Ok(())
            }
        }
    }
}

/// Forgets a board and tells the user. Returns whether the board was remembered.
pub(crate) fn forget(boards: &Boards, key: Fingerprint) -> anyhow::Result<bool> {
    let Some((name, _)) = boards.list()?.into_iter().find(|(_, ticket)| ticket.fingerprint == key) else {
        return Ok(false);
    };
    boards.forget(&name)?;
    log::info!("Forgot {}.", printable(&name));
    Ok(true)
}

fn add(boards: &Boards, ticket: Ticket, name: Option<String>) -> anyhow::Result<String> {
    if let Some(name) = name {
        return boards.remember_as(&name, &ticket).map(|()| name);
    }
    let (ticket, board) = greeting::greet(ticket)
        .map_err(|error| anyhow::anyhow!("{error}. With --name, a board is added without being asked"))?;
    boards.remember(&board.name, &ticket)
}

fn list(boards: &Boards, json: bool) -> anyhow::Result<()> {
    let (boards, mut stdout) = (boards.list()?, std::io::stdout());
    if json {
        let describe = |(name, ticket): (&String, &Ticket)| {
            let key = ticket.fingerprint.to_hex();
            serde_json::json!({"name": name, "addresses": ticket.addresses, "key": key, "announces": ticket.announces})
        };
        let boards: Vec<_> = boards.iter().map(describe).collect();
        return Ok(writeln!(stdout, "{}", printable_json(&format!("{:#}", serde_json::json!({"boards": boards}))))?);
    }
    if boards.is_empty() {
        log::info!(
            "No board is remembered. `tegralens deploy USER@HOST` sets one up; `tegralens boards add -` reads a ticket."
        );
    }
    let width = boards.keys().map(String::len).max().unwrap_or_default();
    for (name, ticket) in &boards {
        writeln!(stdout, "{:width$}  {}", printable(name), printable(&ticket.addresses.join(", ")))?;
    }
    Ok(())
}
