//! Control over what the compiler inlines and unrolls.

/// Compiles `$body` once, as a function with the CPU features of vector `$v`.
macro_rules! outlined {
    ($v:ident, $body:expr) => {
        $v::outline(
            #[inline(always)]
            || $body,
        )
    };
}

/// Keeps a field operation out of line in debug builds. There, each inlined
/// product gets its own stack slots, and a point addition would need more than
/// a megabyte of stack.
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
macro_rules! outlined_in_debug {
    ($v:ident, $body:expr) => {
        if cfg!(debug_assertions) {
            outlined!($v, $body)
        } else {
            $body
        }
    };
}

/// Builds an array by evaluating `$body` for each `$i`. `array::from_fn` would
/// put the body in a closure, which is compiled without the CPU features.
macro_rules! unrolled {
    ($i:ident in 0..4 => $body:expr) => { unrolled!($i in [0 1 2 3] => $body) };
    ($i:ident in 0..5 => $body:expr) => { unrolled!($i in [0 1 2 3 4] => $body) };
    ($i:ident in 0..8 => $body:expr) => { unrolled!($i in [0 1 2 3 4 5 6 7] => $body) };
    ($i:ident in 0..10 => $body:expr) => { unrolled!($i in [0 1 2 3 4 5 6 7 8 9] => $body) };
    ($i:ident in 0..16 => $body:expr) => {
        unrolled!($i in [0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] => $body)
    };
    ($i:ident in [$($value:literal)*] => $body:expr) => {
        [$({
            let $i: usize = $value;
            $body
        }),*]
    };
}

/// Implements operator traits for a vector type.
macro_rules! operators {
    ($type:ty { $($trait:ident::$method:ident($a:ident, $b:ident: $right:ty) => $body:expr;)* }) => {
        $(impl core::ops::$trait<$right> for $type {
            type Output = Self;

            #[inline(always)]
            fn $method(self, $b: $right) -> Self {
                let $a = self;
                $body
            }
        })*
    };
}
