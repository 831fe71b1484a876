//! TLS 1.3 with raw public keys (RFC 7250), and QUIC's settings.
//!
//! There is no certificate, and so no date to trip over on a board that boots in 1970.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use quinn::rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use quinn::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use quinn::rustls::server::AlwaysResolvesServerRawPublicKeys;
use quinn::rustls::{self, DigitallySignedStruct, SignatureScheme};
use quinn::{TransportConfig, VarInt};

use crate::handshake::ALPN;
use crate::identity::{Fingerprint, Identity};

/// Silence for this long ends a connection, or an attempt at one. Resuming is cheap, so it can be short.
pub(crate) const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// A storm of 900,000 kernels a second is about 2 MB/s; this carries it over a round trip of 250 ms.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;

// Newer rustls warns that ring has no post-quantum key exchange. aws-lc has, but is a far larger C build.
#[allow(deprecated)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn transport() -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport.max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT.as_millis() as u32).into()));
    // With QUIC's 333 ms, a handshake would get only two more tries within the idle timeout.
    transport.initial_rtt(Duration::from_millis(100));
    transport.datagram_receive_buffer_size(None);
    transport
}

pub(crate) fn server_config(identity: &Identity) -> io::Result<quinn::ServerConfig> {
    let mut tls = rustls::ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(Arc::new(identity.key.clone()))));
    tls.alpn_protocols = vec![ALPN.to_vec()];
    tls.send_tls13_tickets = 0;

    // An acknowledgement that comes at once finds the agent's caches warm, and costs a fraction of a delayed one.
    let mut at_once = quinn::AckFrequencyConfig::default();
    at_once.ack_eliciting_threshold(0_u8.into());

    let mut transport = transport();
    transport
        .ack_frequency_config(Some(at_once))
        .max_concurrent_bidi_streams(2_u8.into())
        .max_concurrent_uni_streams(0_u8.into())
        // A client without the secret can make the agent buffer no more than this.
        .stream_receive_window(4096_u16.into())
        .receive_window(4096_u16.into())
        // The window is larger than all streams can fill, so that unread kernels never hold up a reading.
        .send_window(4 * u64::from(STREAM_WINDOW_BYTES));
    let crypto = QuicServerConfig::try_from(tls).map_err(io::Error::other)?;
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(crypto));
    config.transport_config(Arc::new(transport)).max_incoming(64).incoming_buffer_size(16 << 10);
    Ok(config)
}

pub(crate) fn client_config(pin: Arc<PinnedKey>) -> io::Result<quinn::ClientConfig> {
    let mut tls = rustls::ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(pin)
        .with_no_client_auth();
    tls.alpn_protocols = vec![ALPN.to_vec()];

    let mut transport = transport();
    transport
        .keep_alive_interval(Some(IDLE_TIMEOUT / 4))
        .max_concurrent_bidi_streams(0_u8.into())
        .max_concurrent_uni_streams(2_u8.into())
        .stream_receive_window(STREAM_WINDOW_BYTES.into());
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).map_err(io::Error::other)?));
    config.transport_config(Arc::new(transport));
    Ok(config)
}

/// Accepts one key and no other.
#[derive(Debug)]
pub(crate) struct PinnedKey {
    fingerprint: Fingerprint,
    met_another_key: AtomicBool,
}

impl PinnedKey {
    pub(crate) fn new(fingerprint: Fingerprint) -> Self {
        Self { fingerprint, met_another_key: AtomicBool::new(false) }
    }

    /// Whether the peer showed another key. quinn reports that only as a TLS alert among others.
    pub(crate) fn met_another_key(&self) -> bool {
        // Relaxed ordering is enough for this load and its store, since both happen on the viewer's one thread.
        self.met_another_key.load(Ordering::Relaxed)
    }
}

impl ServerCertVerifier for PinnedKey {
    fn verify_server_cert(
        &self,
        public_key: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if Fingerprint::of(public_key) == self.fingerprint {
            return Ok(ServerCertVerified::assertion());
        }
        self.met_another_key.store(true, Ordering::Relaxed);
        Err(rustls::CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _public_key: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        public_key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        verify_tls13_signature_with_raw_key(message, &public_key.as_ref().into(), signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![SignatureScheme::ED25519]
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}
