//! The two environment variables.

use std::env;
use std::num::NonZeroU64;

use sigverify_ed25519::Backend;

const BACKEND: &str = "SIGVERIFY_TPU";
const SAMPLE: &str = "SIGVERIFY_TPU_SAMPLE";

#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    pub backend: Backend,
    /// One batch in so many is verified both ways.
    pub sample_period: Option<NonZeroU64>,
}

impl Settings {
    /// `None` means that the operator has turned this verifier off.
    pub(crate) fn from_env() -> Result<Option<Self>, String> {
        let [backend, sample] = [BACKEND, SAMPLE].map(|name| env::var_os(name).unwrap_or_default());
        Self::parse(&backend.to_string_lossy(), &sample.to_string_lossy())
    }

    pub(crate) fn parse(backend: &str, sample: &str) -> Result<Option<Self>, String> {
        let available = match backend {
            "off" => return Ok(None),
            "" | "auto" => Some(Backend::best()),
            "avx512" => Backend::avx512(),
            "avx2" => Backend::avx2(),
            "portable" => Some(Backend::portable()),
            _ => {
                return Err(format!(
                    "{BACKEND} is {backend:?}; set it to off, auto, avx512, avx2 or portable"
                ));
            }
        };
        let backend = available
            .ok_or_else(|| format!("this CPU cannot run {backend}; set {BACKEND} to auto"))?;
        let period = match sample {
            "" => 0,
            _ => sample.parse().map_err(|_| {
                format!(
                    "{SAMPLE} is {sample:?}; set it to a whole number, such as 100 for 1 in 100"
                )
            })?,
        };
        Ok(Some(Self {
            backend,
            sample_period: NonZeroU64::new(period),
        }))
    }
}
