//! The agent's records, and the packets that it makes of them.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use simple_dns::rdata::{NSEC, NsecTypeBitMap, PTR, RData, SRV, TXT};
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, ResourceRecord, header_buffer};
use tegralens_common::text::cut;
use tegralens_link::Fingerprint;
use tegralens_link::announcement::{KEY, MODEL, NAME, SERVICE};

use crate::collect::sampler::LatestValues;
use crate::host::lock::lock;

/// What a browser asks for to learn which kinds of service there are.
const ALL_SERVICES: &str = "_services._dns-sd._udp.local";

/// Boards lose power without a goodbye, so even the pointer lasts only as long as the RFC's addresses do.
const LIFETIME_S: u32 = 120;

/// A one-shot resolver hears no goodbye and no update, so RFC 6762 lets it keep an answer for only this long (6.7).
const ONE_SHOT_LIFETIME_S: u32 = 10;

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

    /// Parses a query, unless it asks for none of the agent's names.
    pub(super) fn query<'a>(&self, bytes: &'a [u8]) -> Option<Packet<'a>> {
        let is_ours = |question: &Question<'_>| {
            let name = question.qname.to_string();
            [SERVICE, ALL_SERVICES, &self.instance, &self.host].iter().any(|ours| ours.eq_ignore_ascii_case(&name))
        };
        (header_buffer::has_flags(bytes, PacketFlag::RESPONSE) == Ok(false)).then_some(())?;
        let mut query = Packet::parse(bytes).ok()?;
        query.questions.retain(is_ours);
        (!query.questions.is_empty()).then_some(query)
    }

    /// Whether the query lists all that would answer it, with at least half of its lifetime left (7.1).
    pub(super) fn is_known_to(&self, query: &Packet<'_>, ips: &[IpAddr]) -> bool {
        let is_known = |record: &ResourceRecord<'_>| {
            let same = |known: &&ResourceRecord<'_>| known.name == record.name && known.rdata == record.rdata;
            query.answers.iter().filter(same).any(|known| known.ttl >= LIFETIME_S / 2)
        };
        let records = self.records(ips, LIFETIME_S).unwrap_or_default();
        let mut asked = records.iter().filter(|record| answers(record, query)).peekable();
        asked.peek().is_some() && asked.all(is_known)
    }

    /// The answer to every question that is asked by multicast, and the announcement at the start.
    pub(super) fn answer(&self, ips: &[IpAddr]) -> simple_dns::Result<Vec<u8>> {
        let mut packet = reply(0);
        packet.answers = self.records(ips, LIFETIME_S)?;
        packet.additional_records.extend(self.missing_family(ips, LIFETIME_S));
        packet.build_bytes_vec_compressed()
    }

    /// The answer for a resolver that asks once from a port of its own, as `dig` does. It reads plain DNS (6.7).
    pub(super) fn one_shot_answer(&self, query: &Packet<'_>, ips: &[IpAddr]) -> simple_dns::Result<Vec<u8>> {
        let mut packet = reply(query.id());
        let records =
            self.records(ips, ONE_SHOT_LIFETIME_S)?.into_iter().chain(self.missing_family(ips, ONE_SHOT_LIFETIME_S));
        (packet.answers, packet.additional_records) =
            records.map(|record| record.with_cache_flush(false)).partition(|record| answers(record, query));
        packet.questions.clone_from(&query.questions);
        packet.build_bytes_vec_compressed()
    }

    /// Takes the records back, so that a stopped agent does not linger in caches (10.1).
    pub(super) fn goodbye(&self, ips: &[IpAddr]) -> simple_dns::Result<Vec<u8>> {
        let mut packet = reply(0);
        packet.answers = self.records(ips, 0)?;
        // Other boards may still offer this kind of service.
        packet.answers.retain(|record| record.name != Name::new_unchecked(ALL_SERVICES));
        packet.build_bytes_vec_compressed()
    }

    fn records(&self, ips: &[IpAddr], lifetime_s: u32) -> simple_dns::Result<Vec<ResourceRecord<'_>>> {
        let board = lock(&self.latest).board.clone();
        let mut text = TXT::new();
        for (key, value) in [(KEY, Some(&self.key)), (NAME, Some(&board.name)), (MODEL, board.model.as_ref())] {
            value.map(|value| text.add_attribute(key, Some(cut(value, MAX_TEXT_BYTES).as_bytes()))).transpose()?;
        }
        let name = Name::new_unchecked;
        let record = |owner, data| ResourceRecord::new(name(owner), CLASS::IN, lifetime_s, data);
        let unique = |owner, data| record(owner, data).with_cache_flush(true);

        let service = SRV { priority: 0, weight: 0, port: self.port, target: name(&self.host) };
        let mut records = vec![
            record(SERVICE, RData::PTR(PTR(name(&self.instance)))),
            record(ALL_SERVICES, RData::PTR(PTR(name(SERVICE)))),
            unique(&self.instance, RData::SRV(service)),
            unique(&self.instance, RData::TXT(text.into_owned())),
        ];
        records.extend(ips.iter().map(|&ip| match ip {
            IpAddr::V4(ip) => unique(&self.host, RData::A(ip.into())),
            IpAddr::V6(ip) => unique(&self.host, RData::AAAA(ip.into())),
        }));
        Ok(records)
    }

    /// Says which family of addresses the host has, if it has only one. A resolver would else wait for the other (6.1).
    fn missing_family(&self, ips: &[IpAddr], lifetime_s: u32) -> Option<ResourceRecord<'_>> {
        // Bit 1 stands for the type A, and bit 28 for AAAA.
        let bitmap: &[u8] = match (ips.iter().any(IpAddr::is_ipv4), ips.iter().any(IpAddr::is_ipv6)) {
            (true, false) => &[0x40],
            (false, true) => &[0, 0, 0, 0x08],
            _ => return None,
        };
        let (host, types) =
            (Name::new_unchecked(&self.host), NsecTypeBitMap { window_block: 0, bitmap: bitmap.into() });
        let only = RData::NSEC(NSEC { next_name: host.clone(), type_bit_maps: vec![types] });
        Some(ResourceRecord::new(host, CLASS::IN, lifetime_s, only).with_cache_flush(true))
    }
}

fn reply<'a>(id: u16) -> Packet<'a> {
    let mut packet = Packet::new_reply(id);
    packet.set_flags(PacketFlag::AUTHORITATIVE_ANSWER);
    packet
}

fn answers(record: &ResourceRecord<'_>, query: &Packet<'_>) -> bool {
    let name = record.name.to_string();
    query.questions.iter().any(|it| it.qname.to_string().eq_ignore_ascii_case(&name) && record.match_qtype(it.qtype))
}

#[cfg(test)]
mod tests {
    use simple_dns::TYPE;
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
            assert!(announcement.query(&query(name)).is_some(), "{name}");
        }
        assert!(announcement.query(&query("_ssh._tcp.local")).is_none());
        assert!(announcement.query(&announcement.answer(&[]).unwrap()).is_none());
    }

    #[test]
    fn a_one_shot_resolver_gets_its_question_back_with_brief_plain_records() {
        let (announcement, mut bytes) = (announcement(), query(SERVICE));
        bytes[1] = 77;
        let answer = announcement
            .one_shot_answer(&announcement.query(&bytes).unwrap(), &["192.0.2.1".parse().unwrap()])
            .unwrap();
        let answer = Packet::parse(&answer).unwrap();
        let types = |records: &[ResourceRecord<'_>]| records.iter().map(|it| it.rdata.type_code()).collect::<Vec<_>>();
        assert_eq!((answer.id(), answer.questions.len(), types(&answer.answers)), (77, 1, vec![TYPE::PTR]));
        assert_eq!(types(&answer.additional_records), [TYPE::PTR, TYPE::SRV, TYPE::TXT, TYPE::A, TYPE::NSEC]);
        assert!(answer.answers.iter().chain(&answer.additional_records).all(|it| it.ttl == 10 && !it.cache_flush));
    }

    #[test]
    fn only_its_own_fresh_record_in_a_query_spares_the_answer() {
        let (announcement, other, bytes) = (announcement(), announcement(), query(SERVICE));
        let is_known = |known: &Announcement, lifetime_s| {
            let mut query = announcement.query(&bytes).unwrap();
            query.answers.push(known.records(&[], lifetime_s).unwrap().remove(0).into_owned());
            announcement.is_known_to(&query, &[])
        };
        assert_eq!(
            [is_known(&announcement, 60), is_known(&announcement, 59), is_known(&other, 120)],
            [true, false, false]
        );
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
            announcement.query(&bytes).inspect(|query| drop(announcement.one_shot_answer(query, &[]))).is_some()
        });
        assert!(asked.count() < 200);
    }
}
