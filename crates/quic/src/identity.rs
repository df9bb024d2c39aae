//! An Ed25519 key, and the keypair file that holds it.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use ring::hmac;
use ring::rand::SystemRandom;
use ring::signature::{Ed25519KeyPair, KeyPair};
use sigverify_files::{bare_value, read_text};

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

/// What connection IDs and stateless resets are derived from. It reveals nothing of the identity.
pub type ResetSecret = [u8; 32];

/// A random value that changes at each boot, and that only programs on this host can read.
pub fn boot_id() -> io::Result<String> {
    fs::read_to_string(BOOT_ID)
}

/// The key that an endpoint proves itself with. It prints as its public key, in base58.
#[derive(Clone)]
pub struct Identity {
    pub(crate) seed: [u8; 32],
    public_key: [u8; 32],
    /// Whether the next process will have another key.
    is_random: bool,
}

impl Identity {
    /// A new, random key.
    pub fn generate() -> Self {
        Self {
            is_random: true,
            ..Self::from_seed(random_seed())
        }
    }

    /// The key with this secret.
    pub fn from_seed(seed: [u8; 32]) -> Self {
        let mut public_key = [0; 32];
        public_key.copy_from_slice(key_pair(&seed).public_key().as_ref());
        Self {
            seed,
            public_key,
            is_random: false,
        }
    }

    /// What peers know it by.
    pub fn public_key(&self) -> [u8; 32] {
        self.public_key
    }

    /// The Ed25519 signature of `message`.
    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        let mut signature = [0; 64];
        signature.copy_from_slice(key_pair(&self.seed).sign(message).as_ref());
        signature
    }

    /// A secret that the next process can derive again, to reset this one's connections.
    /// A random key has none, so the kernel's random boot ID stands in for it.
    pub fn reset_secret(&self) -> ResetSecret {
        let boot_id = self.is_random.then(|| boot_id().ok()).flatten();
        let source = boot_id.as_ref().map_or(&self.seed[..], String::as_bytes);
        let salt = hmac::Key::new(hmac::HMAC_SHA256, b"sigverifyd stateless resets");
        let mut secret = ResetSecret::default();
        secret.copy_from_slice(hmac::sign(&salt, source).as_ref());
        secret
    }

    /// Reads a Solana keypair file. Errors name the file, and never quote it.
    pub fn read(path: &Path) -> io::Result<Self> {
        let invalid = |problem| io::Error::new(ErrorKind::InvalidData, problem);
        read_text(path)
            .and_then(|text| Self::parse(&text).map_err(invalid))
            .map_err(|error| explain("read", path, &error))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let [seed, public_key] = keypair_halves(text).map_err(|cause| {
            format!("{cause}; a keypair file is a JSON array of 64 numbers from 0 to 255")
        })?;
        let identity = Self::from_seed(seed);
        (identity.public_key == public_key)
            .then_some(identity)
            .ok_or("its public key does not belong to its secret key; the file is damaged".into())
    }

    /// Writes a keypair file that only its owner can read. It never replaces a file.
    pub fn create(&self, path: &Path) -> io::Result<()> {
        let text = serde_json::to_vec(&[self.seed, self.public_key].concat())?;
        let mut options = File::options();
        let file = options.write(true).create_new(true).mode(0o600).open(path);
        let written = file.and_then(|mut file| {
            let written = file.write_all(&text).and_then(|()| file.sync_all());
            written.inspect_err(|_| drop(fs::remove_file(path)))
        });
        written.map_err(|error| explain("create", path, &error))
    }

    /// What to tell the operator, if others than its owner can read the file.
    pub fn exposure_warning(path: &Path) -> Option<String> {
        let mode = fs::metadata(path).ok()?.permissions().mode();
        (mode & 0o044 != 0).then(|| {
            format!(
                "others can read the identity file, and so pose as you; run: chmod 600 {path:?}"
            )
        })
    }
}

/// The secret key and the public key, or what the file holds instead. serde's own messages
/// are not passed on, because they can quote the secret.
fn keypair_halves(text: &str) -> Result<[[u8; 32]; 2], String> {
    let arrays = serde_json::Deserializer::from_str(text).into_iter::<Vec<u8>>();
    match arrays.collect::<Result<Vec<_>, _>>().as_deref() {
        Ok([]) => Err("it is empty".into()),
        Ok([numbers]) => match numbers.as_chunks() {
            (&[seed, public_key], []) => Ok([seed, public_key]),
            _ => Err(format!("it has {} numbers", numbers.len())),
        },
        Ok(arrays) => Err(format!("it has {} arrays, one after another", arrays.len())),
        Err(error) if error.is_eof() => Err("it is cut short".into()),
        Err(error) => Err(match bs58::decode(bare_value(text)).onto(&mut [0; 64]) {
            Ok(64) => "it has a secret key in base58, as wallets export it".into(),
            Ok(32) => "it has only 32 bytes in base58, probably the public key".into(),
            _ => format!(
                "line {}, column {} does not fit",
                error.line(),
                error.column()
            ),
        }),
    }
}

fn key_pair(seed: &[u8; 32]) -> Ed25519KeyPair {
    Ed25519KeyPair::from_seed_unchecked(seed).expect("any 32 bytes are a seed")
}

pub(crate) fn random_seed() -> [u8; 32] {
    let seed = ring::rand::generate(&SystemRandom::new());
    seed.expect("the kernel gives random bytes").expose()
}

fn explain(action: &str, path: &Path, error: &io::Error) -> io::Error {
    let message = format!("cannot {action} the identity file {path:?}: {error}");
    io::Error::new(error.kind(), message)
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&bs58::encode(self.public_key).into_string())
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Identity({self})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_created_file_is_private_and_is_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (path, identity) = (folder.path().join("id.json"), Identity::generate());
        identity.create(&path).unwrap();
        assert_eq!(Identity::exposure_warning(&path), None);
        let error = Identity::generate().create(&path).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::AlreadyExists);
        assert_eq!(Identity::read(&path).unwrap().seed, identity.seed);

        fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
        assert!(Identity::exposure_warning(&path).unwrap().contains("chmod"));
    }

    #[test]
    fn bad_files_are_explained() {
        for (text, problem) in [
            (" \n".into(), "it is empty"),
            (format!("{0:?}\n{0:?}", [7; 64]), "2 arrays"),
            (bs58::encode([7; 64]).into_string(), "secret key in base58"),
            (bs58::encode([7; 32]).into_string(), "the public key"),
            ("[7, 7".into(), "cut short"),
            ("\"secret\"".into(), "line 1, column 8 does not fit; a"),
            (format!("{:?}", [7; 63]), "it has 63 numbers"),
            (format!("{:?}", [7; 65]), "it has 65 numbers"),
            (format!("{:?}", [256; 64]), "column 4 does not fit"),
            (format!("{:?}", [7; 64]), "damaged"),
        ] {
            let error = Identity::parse(&text).unwrap_err();
            assert!(error.contains(problem), "{text}: {error}");
        }
    }
}
