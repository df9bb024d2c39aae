//! The verifier behind C's opaque pointer.

use std::hint::black_box;

use sigverify_ed25519::{Backend, Config, Item, Rule, Verifier};

use crate::status::{Error, catch_panic};

/// Items are converted on the stack, this many at a time.
const BATCH: usize = 64;
/// An upper bound on the memory that a verifier needs besides its cache.
const OTHER_MEMORY: usize = 8 << 20;

const BLANK: Item = Item {
    public_key: &[0; 32],
    signature: &[0; 64],
    message: &[],
};

/// `sigverify_config`. C may put any number in an enum, so these are integers.
#[repr(C)]
pub struct CConfig {
    pub rule: u32,
    pub backend: u32,
    pub hot_key_memory: usize,
}

impl CConfig {
    pub const RULE_STRICT: u32 = 0;
    pub const RULE_SIMD0376: u32 = 1;
    pub const BACKEND_AUTO: u32 = 0;
    pub const BACKEND_AVX512: u32 = 1;
    pub const BACKEND_PORTABLE: u32 = 2;
    pub const BACKEND_AVX2: u32 = 3;

    pub(crate) const DEFAULT: Self = Self {
        rule: Self::RULE_STRICT,
        backend: Self::BACKEND_AUTO,
        hot_key_memory: Config::DEFAULT_HOT_KEY_MEMORY,
    };

    fn resolve(&self) -> Result<Config, Error> {
        let rule = match self.rule {
            Self::RULE_STRICT => Rule::Strict,
            Self::RULE_SIMD0376 => Rule::Simd0376,
            _ => return Err(Error::Value),
        };
        let backend = match self.backend {
            Self::BACKEND_AUTO => Backend::best(),
            Self::BACKEND_AVX512 => Backend::avx512().ok_or(Error::Unsupported)?,
            Self::BACKEND_AVX2 => Backend::avx2().ok_or(Error::Unsupported)?,
            Self::BACKEND_PORTABLE => Backend::portable(),
            _ => return Err(Error::Value),
        };
        let config = Config::default().with_rule(rule).with_backend(backend);
        Ok(config.with_hot_key_memory(self.hot_key_memory))
    }
}

/// `sigverify_verifier`. Empty after a panic, which may have left a table half built.
pub struct Handle(Option<Verifier>);

impl Handle {
    pub(crate) fn new(config: &CConfig) -> Result<Self, Error> {
        let resolved = config.resolve()?;
        // A failed allocation in the verifier would abort the caller's process, so try it first.
        let mut trial = Vec::<u8>::new();
        let bytes = config.hot_key_memory.saturating_add(OTHER_MEMORY);
        trial.try_reserve_exact(bytes).map_err(|_| Error::Memory)?;
        drop(black_box(trial));
        Ok(Self(Some(Verifier::new(resolved))))
    }

    /// Sets `verdicts[i]` for `item(i)`. After an error, all verdicts are
    /// false.
    pub(crate) fn verify<'a>(
        &mut self,
        verdicts: &mut [bool],
        item: impl Fn(usize) -> Result<Item<'a>, Error>,
    ) -> Result<(), Error> {
        let result = self.with_verifier(|verifier| {
            let mut items = [BLANK; BATCH];
            for (batch, verdicts) in verdicts.chunks_mut(BATCH).enumerate() {
                let items = &mut items[..verdicts.len()];
                for (i, slot) in items.iter_mut().enumerate() {
                    *slot = item(batch * BATCH + i)?;
                }
                verifier.verify(items, verdicts);
            }
            Ok(())
        });
        result.inspect_err(|_| verdicts.fill(false))
    }

    pub(crate) fn preload(&mut self, keys: &[[u8; 32]]) -> Result<usize, Error> {
        self.with_verifier(|verifier| Ok(verifier.preload(keys)))
    }

    fn with_verifier<T>(
        &mut self,
        work: impl FnOnce(&mut Verifier) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let verifier = self.0.as_mut().ok_or(Error::Internal)?;
        catch_panic(|| work(verifier)).inspect_err(|_| self.0 = None)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::guard;

    #[test]
    fn a_panic_becomes_an_error_and_retires_the_verifier() {
        let mut handle = Handle::new(&CConfig::DEFAULT).unwrap();
        assert_eq!(handle.preload(&[]), Ok(0));

        let mut verdicts = [true; 2];
        let result = handle.verify(&mut verdicts, |_| panic!("a bug"));
        assert_eq!((result, verdicts), (Err(Error::Internal), [false; 2]));
        assert_eq!(handle.preload(&[]), Err(Error::Internal));

        assert_eq!(guard(|| panic!("a bug")), Error::Internal as i32);
    }
}
