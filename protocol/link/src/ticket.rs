//! Tickets: `tegralens://HOST:PORT/TOKEN`, or with several addresses `tegralens://HOST:PORT,HOST:PORT/TOKEN`.
//!
//! The token is 50 bytes in lower-case base32: the key's fingerprint (32), the secret (16), and the first two bytes of
//! the SHA-256 of both. The check leaves the addresses out, so that users can put in others.

use std::str::FromStr;

use data_encoding::BASE32_NOPAD;

use crate::identity::{Fingerprint, Identity, Secret};

const SCHEME: &str = "tegralens://";
const TOKEN_CHARACTERS: usize = 80;

/// Why a text is no ticket. No message repeats the text, which may hold a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TicketError {
    /// The text does not start with the scheme.
    #[error("this is not a ticket: those start with {SCHEME}. Run `tegralens-agent ticket` on the board to get one")]
    NotATicket,
    /// The part before the token is wrong.
    #[error(
        "the ticket's address is not HOST:PORT, or up to {} of those with commas between. \
         Copy the whole line that `tegralens-agent ticket` prints on the board",
        Ticket::MAX_ADDRESSES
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

/// Everything that a viewer needs to reach one agent, verify it and authenticate to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The addresses as `HOST:PORT`, with brackets around an IPv6 address. The likeliest comes first.
    pub addresses: Vec<String>,
    /// Whether the agent announces itself by mDNS, and so is searched for when no address answers. This is stored
    /// beside a ticket's text, and is no part of it.
    pub announces: bool,
    /// The fingerprint of the key that the agent must prove.
    pub fingerprint: Fingerprint,
    /// The secret that the viewer must send.
    pub secret: Secret,
}

impl Ticket {
    /// This is more than a board has network ports, and few enough to try within two seconds.
    pub const MAX_ADDRESSES: usize = 8;

    /// The ticket of `identity` at `address`.
    pub fn new(address: String, identity: &Identity) -> Self {
        Self {
            addresses: vec![address],
            announces: false,
            fingerprint: identity.fingerprint(),
            secret: identity.secret(),
        }
    }

    /// The first address, which names the board until the board has sent its own name.
    pub fn address(&self) -> &str {
        self.addresses.first().map_or("", String::as_str)
    }

    /// The port of the first address.
    pub fn port(&self) -> u16 {
        split_address(self.address()).map_or(crate::DEFAULT_PORT, |(_, port)| port)
    }

    /// Puts `address` first, if it is valid. In a full ticket it replaces the first address, which was learnt the same
    /// way.
    pub fn prefer(&mut self, address: String) {
        if split_address(&address).is_some() {
            self.addresses.retain(|known| *known != address);
            if self.addresses.len() >= Self::MAX_ADDRESSES {
                self.addresses.remove(0);
            }
            self.addresses.insert(0, address);
        }
    }

    /// Puts `address` first if the ticket lacks it. An address that the ticket has keeps its place.
    pub fn learn(&mut self, address: String) {
        if !self.addresses.contains(&address) {
            self.prefer(address);
        }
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
        format!("{SCHEME}{}/{}", self.addresses.join(","), BASE32_NOPAD.encode(&token).to_ascii_lowercase())
    }
}

/// Splits an address into the host, without brackets, and the port.
pub(crate) fn split_address(address: &str) -> Option<(&str, u16)> {
    let (host, port) = address.rsplit_once(':')?;
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let (host, marks) = bracketed.map_or((host, ".-_"), |host| (host, ".-_:%"));
    let is_host =
        (1..=253).contains(&host.len()) && host.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it));
    Some((host, port.parse().ok().filter(|&port| is_host && port != 0)?))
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
        let (addresses, token) = rest.split_once('/').ok_or(TicketError::Cut(0))?;

        let addresses: Vec<_> = addresses.split(',').map(String::from).collect();
        if addresses.len() > Self::MAX_ADDRESSES || addresses.iter().any(|address| split_address(address).is_none()) {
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
                addresses,
                announces: false,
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

    fn ticket(addresses: &str) -> Ticket {
        let addresses = addresses.split(',').map(String::from).collect();
        Ticket { addresses, announces: false, fingerprint: Fingerprint([7; 32]), secret: Secret([9; 16]) }
    }

    #[test]
    fn survives_folding_and_quotes() {
        for address in ["192.168.55.1:7470", "orin-01.local:1", "[fe80::1%eth0]:7470,orin:7470,[::1]:9"] {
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
        for address in [
            "board",
            ":7470",
            "board:0",
            "board:99999",
            "bo\x1bard:7470",
            "a:1,",
            "::1:7470",
            "[::1:7470",
            &["a:1"; 9].join(","),
        ] {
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
    fn a_board_that_keeps_moving_keeps_its_oldest_addresses() {
        let mut moving = ticket("usb:1,name:1");
        (1..20).for_each(|port| moving.prefer(format!("new:{port}")));
        ["name:1", "no address"].into_iter().for_each(|address| moving.prefer(address.into()));
        assert_eq!(moving, ticket("name:1,new:19,new:5,new:4,new:3,new:2,new:1,usb:1"));
    }

    #[test]
    fn debug_output_hides_the_secret() {
        assert!(!format!("{:?}", ticket("board:1")).contains("9, 9"));
    }
}
