//! Figures that a packet thread publishes without waiting for a reader.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A number that one thread writes and any may read. With a single writer,
/// adding needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds to the value. If that wraps, Prometheus sees a counter that was reset.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// Replaces the value.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// The value.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Declares a struct of figures, and a struct of the [`Counter`]s that they are read from.
///
/// A figure with a name is a Prometheus counter, whose help is its one line of documentation.
/// So a new counter is declared nowhere else. The caller fills in the figures after `and`.
#[macro_export]
macro_rules! counters {
    (
        $(#[$meta:meta])* $figures:ident from $counters:ident {
            $(#[doc = $help:literal] $field:ident $(: $metric:literal)?,)*
        } $(and {
            $($(#[$other_meta:meta])* $other:ident: $type:ty,)*
        })?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $figures {
            $(#[doc = $help] pub $field: u64,)*
            $($($(#[$other_meta])* pub $other: $type,)*)?
        }

        impl $figures {
            /// The name and help of each Prometheus counter, and the way to read it.
            pub const METRICS: &[$crate::Metric<Self>] =
                &[$($(($metric, $help.trim_ascii(), |figures| figures.$field),)?)*];
        }

        #[doc = concat!("The counters behind [`", stringify!($figures), "`].")]
        #[derive(Debug, Default)]
        #[repr(align(128))]
        #[allow(unreachable_pub, reason = "some crates show only the figures")]
        pub struct $counters {
            $(#[doc = $help] pub $field: $crate::Counter,)*
        }

        #[allow(unreachable_pub, reason = "likewise")]
        impl $counters {
            /// The figures now.
            pub fn snapshot(&self) -> $figures {
                $figures {
                    $($field: self.$field.get(),)*
                    $($($other: Default::default(),)*)?
                }
            }
        }
    };
}

/// A Prometheus counter's name and help, and the way to read it from a struct of figures.
pub type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);
