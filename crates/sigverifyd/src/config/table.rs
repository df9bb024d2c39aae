//! The macro by which a setting is declared once: its key, type and default, the range that it
//! must lie in, and whether a reload can change it.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;

/// Declares a table of the configuration file. A row is `key: Type = default`, then perhaps
/// `, in RANGE`, then perhaps `, reloads true`, and a semicolon. Tables inside it come last.
macro_rules! table {
    ($name:ident {
        $($(#[$attribute:meta])* $key:ident: $type:ty = $default:expr
            $(, in $range:expr)? $(, reloads $reloads:literal)?;)*
    } $($table:ident: $table_type:ty,)*) => {
        #[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub(crate) struct $name {
            $($(#[$attribute])* pub $key: $type,)*
            $(pub $table: $table_type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* $($table: Default::default(),)* }
            }
        }

        #[allow(unused_variables, reason = "not every table has every kind of row")]
        impl $name {
            /// Fails on the first value that is out of its range. Keys start with `prefix`.
            pub(super) fn check_ranges(&self, prefix: &str) -> anyhow::Result<()> {
                $($(super::table::check_range(&format!("{prefix}{}", stringify!($key)), self.$key, $range)?;)?)*
                $(self.$table.check_ranges(concat!(stringify!($table), "."))?;)*
                Ok(())
            }

            /// Takes from `wanted` the values that can change while packets flow.
            pub(super) fn reload(&mut self, wanted: &Self) {
                $($(if $reloads { self.$key.clone_from(&wanted.$key) })?)*
                $(self.$table.reload(&wanted.$table);)*
            }

            /// The keys whose values differ, as in `udp.io`.
            pub(crate) fn changed_keys(&self, other: &Self, prefix: &str) -> Vec<String> {
                let keys = [$((self.$key != other.$key).then_some(stringify!($key)),)*];
                let keys = keys.into_iter().flatten().map(|key| format!("{prefix}{key}"));
                keys $(.chain(self.$table.changed_keys(&other.$table, concat!(stringify!($table), "."))))*
                    .collect()
            }
        }
    };
}
pub(super) use table;

/// A value that can have a range, and be written as the file would have it.
pub(super) trait Ranged: Copy + PartialOrd {
    fn shown(self) -> impl Display;
}

impl Ranged for u32 {
    fn shown(self) -> impl Display {
        self
    }
}

impl Ranged for ByteSize {
    fn shown(self) -> impl Display {
        self
    }
}

impl Ranged for Duration {
    fn shown(self) -> impl Display {
        humantime::format_duration(self)
    }
}

pub(super) fn check_range<T: Ranged>(
    key: &str,
    value: T,
    range: RangeInclusive<T>,
) -> anyhow::Result<()> {
    let [given, least, most] = [value, *range.start(), *range.end()].map(T::shown);
    ensure!(
        range.contains(&value),
        "{key} is {given}; it must be from {least} to {most}"
    );
    Ok(())
}
