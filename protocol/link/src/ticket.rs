//! Tickets: `tegralens://HOST:PORT/TOKEN`.
//!
//! The token is 50 bytes in lower-case base32: the key's fingerprint (32), the secret (16), and the first two bytes of
//! the SHA-256 of both. The check leaves the address out, so that users can put in another.

use std::str::FromStr;

use data_encoding::BASE32_NOPAD;

use crate::{Fingerprint, Identity, Secret};

const SCHEME: &str = "tegralens://";
const TOKEN_CHARACTERS: usize = 80;

/// Why a text is no ticket. No message repeats the text, which may hold a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TicketError {
    /// It is something else altogether.
    #[error("this is not a ticket: those start with {SCHEME}. Run `tegralens-agent ticket` on the board to get one")]
    NotATicket,
    /// The part before the token is wrong.
    #[error(
        "the ticket's address is not HOST:PORT. Copy the whole line that `tegralens-agent ticket` prints on the board"
    )]
    BadAddress,
    /// The end is missing.
    #[error(
        "the ticket is cut short: {0} of {TOKEN_CHARACTERS} characters follow its address. \
         Copy the whole line that `tegralens-agent ticket` prints on the board"
    )]
    Cut(usize),
    /// The token fails its check.
    #[error("the ticket has a wrong or extra character. Copy it again from `tegralens-agent ticket` on the board")]
    Mistyped,
}

/// All that a viewer needs to reach, trust and be let in by one agent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// `HOST:PORT`, with brackets around an IPv6 address.
    pub address: String,
    /// The key that the agent must prove.
    pub fingerprint: Fingerprint,
    /// What the viewer must send.
    pub secret: Secret,
}

impl Ticket {
    /// The ticket of `identity` at `address`.
    pub fn new(address: String, identity: &Identity) -> Self {
        Self { address, fingerprint: identity.fingerprint(), secret: identity.secret() }
    }

    /// Whether `text` was meant as a ticket, right or wrong. Such text must stay out of messages.
    pub fn is_intended_by(text: &str) -> bool {
        let last_part = text.trim().rsplit('/').next().unwrap_or_default();
        let ends_in_token =
            last_part.len() == TOKEN_CHARACTERS && last_part.bytes().all(|byte| byte.is_ascii_alphanumeric());
        text.contains("://") || text.contains("tegralens:") || ends_in_token
    }

    /// The text to hand to a viewer. It holds the secret, so there is no `Display` that could reach a log.
    pub fn reveal(&self) -> String {
        let mut token = [self.fingerprint.0.as_slice(), &self.secret.0].concat();
        token.extend(check(&token));
        format!("{SCHEME}{}/{}", self.address, BASE32_NOPAD.encode(&token).to_ascii_lowercase())
    }
}

fn check(bytes: &[u8]) -> [u8; 2] {
    let [first, second, ..] = Fingerprint::of(bytes).0;
    [first, second]
}

impl FromStr for Ticket {
    type Err = TicketError;

    fn from_str(text: &str) -> Result<Self, TicketError> {
        // Terminals and mail programs fold long lines, and people quote them.
        let text: String = text.split_whitespace().collect();
        let text = text.trim_matches(['"', '\'', '`', '<', '>', '\u{feff}']);
        let rest = text.strip_prefix(SCHEME).ok_or(TicketError::NotATicket)?;
        let (address, token) = rest.split_once('/').ok_or(TicketError::Cut(0))?;

        let (host, port) = address.rsplit_once(':').ok_or(TicketError::BadAddress)?;
        let is_host_character = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]%".contains(&byte);
        if host.is_empty() || !host.bytes().all(is_host_character) || !port.parse::<u16>().is_ok_and(|port| port != 0) {
            return Err(TicketError::BadAddress);
        }
        if token.len() < TOKEN_CHARACTERS {
            return Err(TicketError::Cut(token.len()));
        }
        let parse = || {
            let bytes = BASE32_NOPAD.decode(token.to_ascii_uppercase().as_bytes()).ok()?;
            let (body, _) = bytes.split_last_chunk::<2>().filter(|(body, sum)| check(body) == **sum)?;
            let (fingerprint, secret) = body.split_first_chunk()?;
            Some(Self {
                address: address.to_owned(),
                fingerprint: Fingerprint(*fingerprint),
                secret: Secret(secret.try_into().ok()?),
            })
        };
        parse().ok_or(TicketError::Mistyped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket(address: &str) -> Ticket {
        Ticket { address: address.to_owned(), fingerprint: Fingerprint([7; 32]), secret: Secret([9; 16]) }
    }

    #[test]
    fn survives_folding_and_quotes() {
        for address in ["192.168.55.1:7470", "orin-01.local:1", "[fe80::1]:7470"] {
            let text = ticket(address).reveal();
            let folded = format!(" '{}\r\n{}'\n", &text[..60], &text[60..]);
            assert_eq!(folded.parse(), Ok(ticket(address)));
        }
    }

    #[test]
    fn every_cut_is_called_a_cut() {
        let text = ticket("board:7470").reveal();
        for length in SCHEME.len()..text.len() {
            assert!(matches!(text[..length].parse::<Ticket>(), Err(TicketError::Cut(_))), "{length}");
        }
    }

    #[test]
    fn every_wrong_character_of_the_token_is_noticed() {
        let text = ticket("board:7470").reveal();
        for index in text.len() - TOKEN_CHARACTERS..text.len() {
            let mut wrong = text.clone();
            wrong.replace_range(index..=index, if &text[index..=index] == "a" { "b" } else { "a" });
            assert_eq!(wrong.parse::<Ticket>(), Err(TicketError::Mistyped));
        }
        assert_eq!(format!("{text}aaaaaaaa").parse::<Ticket>(), Err(TicketError::Mistyped));
    }

    #[test]
    fn bad_addresses_are_named() {
        for address in ["board", ":7470", "board:0", "board:99999", "bo\x1bard:7470"] {
            assert_eq!(ticket(address).reveal().parse::<Ticket>(), Err(TicketError::BadAddress));
        }
    }

    #[test]
    fn a_ticket_without_its_start_is_still_kept_out_of_messages() {
        let text = ticket("board:7470").reveal();
        assert!(Ticket::is_intended_by(&text[SCHEME.len()..]));
        assert!(!Ticket::is_intended_by("runs/tegralens.mcap"));
    }

    #[test]
    fn debug_output_hides_the_secret() {
        assert!(!format!("{:?}", ticket("board:1")).contains("9, 9"));
    }
}
