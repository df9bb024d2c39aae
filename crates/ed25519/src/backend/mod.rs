//! The implementations of [`Vector`](crate::vector::Vector), and the choice
//! among them at run time.

#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod avx2;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod avx512;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
mod cpuid;
pub(crate) mod float_mode;
#[cfg(test)]
pub(crate) mod model;
pub(crate) mod portable;

use alloc::boxed::Box;

use crate::engine::{Engine, VectorEngine};
use crate::tables::Comb;

/// A way to do the arithmetic that this CPU can run. All give the same verdicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backend(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Portable,
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    Avx2(avx2::Avx2),
    #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
    Avx512(avx512::Avx512),
    #[cfg(test)]
    Model,
}

impl Backend {
    /// The fastest backend for this CPU.
    pub fn best() -> Self {
        Self::avx512()
            .or_else(Self::avx2)
            .unwrap_or(Self::portable())
    }

    /// One signature at a time, on any CPU.
    pub const fn portable() -> Self {
        Self(Kind::Portable)
    }

    /// Four signatures at a time, if this CPU has AVX2, FMA and BMI2.
    pub fn avx2() -> Option<Self> {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if let Some(token) = avx2::Avx2::detect() {
            return Some(Self(Kind::Avx2(token)));
        }
        None
    }

    /// Eight signatures at a time, if this CPU has AVX-512 IFMA.
    pub fn avx512() -> Option<Self> {
        #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
        if let Some(token) = avx512::Avx512::detect() {
            return Some(Self(Kind::Avx512(token)));
        }
        None
    }

    #[cfg(test)]
    pub(crate) const MODEL: Self = Self(Kind::Model);

    /// `"avx512"`, `"avx2"` or `"portable"`.
    pub const fn name(self) -> &'static str {
        match self.0 {
            Kind::Portable => "portable",
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Kind::Avx2(_) => "avx2",
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Kind::Avx512(_) => "avx512",
            #[cfg(test)]
            Kind::Model => "model",
        }
    }

    /// How many signatures are verified for the price of one.
    pub const fn lanes(self) -> usize {
        match self.0 {
            Kind::Portable => 1,
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Kind::Avx2(_) => 4,
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Kind::Avx512(_) => 8,
            #[cfg(test)]
            Kind::Model => 8,
        }
    }

    /// A number below [`COUNT`](Self::COUNT) that no other backend has.
    #[cfg(target_has_atomic = "ptr")]
    pub(crate) const fn index(self) -> usize {
        match self.0 {
            Kind::Portable => 0,
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Kind::Avx2(_) => 1,
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Kind::Avx512(_) => 2,
            #[cfg(test)]
            Kind::Model => 3,
        }
    }

    #[cfg(target_has_atomic = "ptr")]
    pub(crate) const COUNT: usize = 4;

    /// `base` is the shape of the base point's tables on the cold path.
    pub(crate) fn engine(self, base: Comb) -> Box<dyn Engine> {
        match self.0 {
            Kind::Portable => Box::new(VectorEngine::<portable::U64x1>::new(base)),
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Kind::Avx2(token) => token.engine(base),
            #[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
            Kind::Avx512(token) => token.engine(base),
            #[cfg(test)]
            Kind::Model => Box::new(VectorEngine::<model::Model>::new(base)),
        }
    }
}
