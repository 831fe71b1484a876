//! The one answer that the agent has, and the questions that it is the answer to.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use simple_dns::rdata::{PTR, RData, SRV, TXT};
use simple_dns::{CLASS, Name, Packet, PacketFlag, ResourceRecord, header_buffer};
use tegralens_common::text::cut;
use tegralens_link::Fingerprint;
use tegralens_link::announcement::{KEY, MODEL, NAME, SERVICE};

use crate::collect::sampler::LatestValues;
use crate::host::lock::lock;

/// What a browser asks for to learn which kinds of service there are.
const ALL_SERVICES: &str = "_services._dns-sd._udp.local";

/// Boards lose power without a goodbye, so even the pointer lasts only as long as the RFC's addresses do.
const LIFETIME_S: u32 = 120;

const MAX_TEXT_BYTES: usize = 128;

pub(crate) struct Announcement {
    latest: Arc<Mutex<LatestValues>>,
    key: String,
    port: u16,
    instance: String,
    host: String,
}

impl Announcement {
    /// The names hold part of the key, so that boards with one host name have no conflict to resolve.
    pub(crate) fn new(latest: Arc<Mutex<LatestValues>>, fingerprint: Fingerprint, port: u16) -> Self {
        let key = fingerprint.to_hex();
        let id = cut(&key, 12);
        let (instance, host) = (format!("tegralens-{id}.{SERVICE}"), format!("tegralens-{id}.local"));
        Self { latest, key, port, instance, host }
    }

    pub(super) fn is_asked_for(&self, bytes: &[u8]) -> bool {
        let is_ours = |name: String| {
            [SERVICE, ALL_SERVICES, &self.instance, &self.host].iter().any(|ours| ours.eq_ignore_ascii_case(&name))
        };
        header_buffer::has_flags(bytes, PacketFlag::RESPONSE) == Ok(false)
            && Packet::parse(bytes).is_ok_and(|it| it.questions.iter().any(|it| is_ours(it.qname.to_string())))
    }

    pub(super) fn answer(&self, ips: &[IpAddr]) -> simple_dns::Result<Vec<u8>> {
        let board = lock(&self.latest).board.clone();
        let mut text = TXT::new();
        for (key, value) in [(KEY, Some(&self.key)), (NAME, Some(&board.name)), (MODEL, board.model.as_ref())] {
            value.map(|value| text.add_attribute(key, Some(cut(value, MAX_TEXT_BYTES).as_bytes()))).transpose()?;
        }
        let name = Name::new_unchecked;
        let record = |owner, data| ResourceRecord::new(name(owner), CLASS::IN, LIFETIME_S, data);
        let unique = |owner, data| record(owner, data).with_cache_flush(true);

        let mut packet = Packet::new_reply(0);
        packet.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
        packet.answers = vec![
            record(SERVICE, RData::PTR(PTR(name(&self.instance)))),
            record(ALL_SERVICES, RData::PTR(PTR(name(SERVICE)))),
            unique(
                &self.instance,
                RData::SRV(SRV { priority: 0, weight: 0, port: self.port, target: name(&self.host) }),
            ),
            unique(&self.instance, RData::TXT(text)),
        ];
        packet.answers.extend(ips.iter().map(|&ip| match ip {
            IpAddr::V4(ip) => unique(&self.host, RData::A(ip.into())),
            IpAddr::V6(ip) => unique(&self.host, RData::AAAA(ip.into())),
        }));
        packet.build_bytes_vec_compressed()
    }
}

#[cfg(test)]
mod tests {
    use simple_dns::{Question, TYPE};
    use tegralens_link::Identity;

    use super::*;

    fn announcement() -> Announcement {
        Announcement::new(Arc::default(), Identity::generate().unwrap().fingerprint(), 7470)
    }

    fn query(name: &str) -> Vec<u8> {
        let mut packet = Packet::new_query(0);
        packet.questions.push(Question::new(Name::new_unchecked(name), TYPE::PTR.into(), CLASS::IN.into(), false));
        packet.build_bytes_vec().unwrap()
    }

    #[test]
    fn it_answers_its_own_names_and_no_answer() {
        let announcement = announcement();
        for name in ["_TegraLens._udp.local", &announcement.instance, &announcement.host] {
            assert!(announcement.is_asked_for(&query(name)), "{name}");
        }
        assert!(!announcement.is_asked_for(&query("_ssh._tcp.local")));
        assert!(!announcement.is_asked_for(&announcement.answer(&[]).unwrap()));
    }

    #[test]
    fn a_damaged_packet_is_no_crash_and_seldom_a_question() {
        let (announcement, mut random) = (announcement(), fastrand::Rng::with_seed(7));
        let mut with_records =
            announcement.answer(&["192.0.2.1".parse().unwrap(), "fe80::1".parse().unwrap()]).unwrap();
        with_records[2] = 0;
        let asked = (0..20_000).filter(|round| {
            let mut bytes = if round % 2 == 0 { query(SERVICE) } else { with_records.clone() };
            for _ in 0..3 {
                let place = random.usize(..bytes.len());
                bytes[place] = random.u8(..);
            }
            bytes.truncate(random.usize(..4 * bytes.len()));
            announcement.is_asked_for(&bytes)
        });
        assert!(asked.count() < 200);
    }
}
