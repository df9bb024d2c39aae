//! Other signature schemes.

use super::Section;
use crate::markdown;
use crate::numbers::whole;
use crate::results::Results;

const SCHEMES: [(&str, &str); 8] = [
    ("ed25519-ours-hot", "Ed25519, 1,024 hot keys"),
    ("ed25519-ours-new", "Ed25519, new keys"),
    ("ed25519", "Ed25519"),
    ("bip340", "BIP340 on secp256k1"),
    ("ecdsa-secp256k1", "ECDSA on secp256k1"),
    ("ecdsa-p256", "ECDSA on P-256"),
    ("ml-dsa-44", "ML-DSA-44"),
    ("slh-dsa-sha2-128s", "SLH-DSA-SHA2-128s"),
];

pub fn table(results: &Results) -> Option<Section> {
    let row = |name| results.row(&format!("schemes/{name}"));
    let rows = SCHEMES.into_iter().filter_map(|(name, label)| {
        let row = row(name)?;
        Some([
            label.to_owned(),
            format!("{} {}", row.text("crate"), row.text("version")),
            whole(row.number("key_bytes")),
            whole(row.number("signature_bytes")),
            row.figure("per_second"),
            row.ratio(),
        ])
    });
    let threads = whole(row("ed25519")?.number("threads"));
    let heading = format!(
        "Scheme | Crate | Key, bytes | Signature, bytes | A second, on {threads} threads | × ed25519-dalek"
    );
    markdown::table(&heading, rows).map(Section::text)
}
