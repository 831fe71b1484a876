//! The agent's key and secret, and the text in which they are stored.

use data_encoding::HEXLOWER;
use quinn::rustls::crypto::ring::sign::any_eddsa_type;
use quinn::rustls::pki_types::PrivatePkcs8KeyDer;
use quinn::rustls::sign::CertifiedKey;
use ring::rand::SystemRandom;
use ring::signature::Ed25519KeyPair;
use subtle::ConstantTimeEq;

const FORMAT_LINE: &str = "tegralens-identity 1";

/// The SHA-256 of an agent's public key, as a DER SubjectPublicKeyInfo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint(pub(crate) [u8; 32]);

impl Fingerprint {
    pub(crate) fn of(public_key: &[u8]) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, public_key);
        Self(std::array::from_fn(|index| digest.as_ref()[index]))
    }

    /// The fingerprint as mDNS announces it.
    pub fn to_hex(self) -> String {
        HEXLOWER.encode(&self.0)
    }

    /// Reads what [`to_hex`](Self::to_hex) wrote.
    pub fn from_hex(text: &str) -> Option<Self> {
        HEXLOWER.decode(text.as_bytes()).ok()?.try_into().ok().map(Self)
    }
}

/// The secret that admits a viewer. It compares in constant time and never prints.
#[derive(Clone, Copy, Eq, bincode::Encode, bincode::Decode)]
pub struct Secret(pub(crate) [u8; 16]);

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.ct_eq(&other.0).into()
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Secret(hidden)")
    }
}

/// Why there is no identity.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdentityError {
    /// No key could be generated.
    #[error("the system gives no random numbers")]
    NoRandomness,
    /// The stored identity cannot be parsed. The caller must not overwrite it.
    #[error("it is damaged, or comes from a later release")]
    Unreadable,
}

/// An Ed25519 key that proves the agent to its viewers, and a secret that proves them to it.
#[derive(Clone)]
pub struct Identity {
    key_pkcs8: Vec<u8>,
    pub(crate) key: CertifiedKey,
    fingerprint: Fingerprint,
    secret: Secret,
}

impl Identity {
    /// A new key and a new secret.
    pub fn generate() -> Result<Self, IdentityError> {
        let key = Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).map_err(|_| IdentityError::NoRandomness)?;
        Self::new(key.as_ref().to_vec(), random_secret()?).ok_or(IdentityError::Unreadable)
    }

    fn new(key_pkcs8: Vec<u8>, secret: Secret) -> Option<Self> {
        let signer = any_eddsa_type(&PrivatePkcs8KeyDer::from(key_pkcs8.as_slice())).ok()?;
        let public_key = signer.public_key()?.to_vec();
        let fingerprint = Fingerprint::of(&public_key);
        Some(Self { key_pkcs8, key: CertifiedKey::new(vec![public_key.into()], signer), fingerprint, secret })
    }

    /// The same key with a new secret, which voids every ticket given out so far.
    pub fn rotated(&self) -> Result<Self, IdentityError> {
        Ok(Self { secret: random_secret()?, ..self.clone() })
    }

    /// Reads what [`to_text`](Self::to_text) wrote.
    pub fn from_text(text: &str) -> Result<Self, IdentityError> {
        let parse = || {
            let mut lines = text.lines();
            lines.next().filter(|&line| line == FORMAT_LINE)?;
            let mut field = |name| HEXLOWER.decode(lines.next()?.strip_prefix(name)?.as_bytes()).ok();
            Self::new(field("key ")?, Secret(field("secret ")?.try_into().ok()?))
        };
        parse().ok_or(IdentityError::Unreadable)
    }

    /// Text for a file that only its owner can read.
    pub fn to_text(&self) -> String {
        format!("{FORMAT_LINE}\nkey {}\nsecret {}\n", HEXLOWER.encode(&self.key_pkcs8), HEXLOWER.encode(&self.secret.0))
    }

    /// The fingerprint that viewers pin.
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprint
    }

    /// The secret that viewers must send.
    pub fn secret(&self) -> Secret {
        self.secret
    }
}

fn random_secret() -> Result<Secret, IdentityError> {
    let random = ring::rand::generate(&SystemRandom::new()).map_err(|_| IdentityError::NoRandomness)?;
    Ok(Secret(random.expose()))
}
