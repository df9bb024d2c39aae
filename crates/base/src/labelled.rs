//! Enums whose variants are the values of a Prometheus label.

/// Declares an enum of label values, with each variant's label and description in one row.
#[macro_export]
macro_rules! labelled {
    ($(#[$meta:meta])* $name:ident { $($(#[doc = $doc:literal])+ $variant:ident = $label:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[doc = $doc])+ $variant,)*
        }

        impl $name {
            /// Every variant; `variant as usize` is its index here.
            pub const ALL: [Self; [$($label),*].len()] = [$(Self::$variant),*];

            /// Its name in metrics and logs.
            pub const fn label(self) -> &'static str {
                [$($label),*][self as usize]
            }

            /// The variant's documentation, for a person to read.
            pub const fn description(self) -> &'static str {
                [$(concat!($($doc),+)),*][self as usize].trim_ascii()
            }
        }
    };
}

/// Lays counters of several kinds out in one array, of `COUNTERS` places. Each row has a type of
/// key, how many such keys there are, and how one is numbered.
#[macro_export]
macro_rules! counter_keys {
    ($trait:ident: $($rows:tt)*) => {
        /// Names one counter.
        pub trait $trait: Copy {
            /// Its place among all the counters.
            fn index(self) -> usize;
        }

        $crate::counter_keys!($trait from 0, $($rows)*);
    };
    ($trait:ident from $start:expr, $key:ty, $count:expr, |$pattern:pat_param| $number:expr; $($rows:tt)*) => {
        impl $trait for $key {
            #[inline]
            fn index(self) -> usize {
                let $pattern = self;
                $start + $number
            }
        }

        $crate::counter_keys!($trait from $start + $count, $($rows)*);
    };
    ($trait:ident from $end:expr,) => {
        const COUNTERS: usize = $end;
    };
}
