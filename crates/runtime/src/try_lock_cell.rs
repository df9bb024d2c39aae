//! A value that a packet thread publishes without allocating or waiting for a reader.

use std::sync::{Mutex, MutexGuard};

#[derive(Default)]
pub(crate) struct TryLockCell<T>(Mutex<T>);

impl<T> TryLockCell<T> {
    /// Does nothing while the value is being read. The next call makes up for that.
    pub fn publish(&self, value: T) {
        if let Ok(mut slot) = self.0.try_lock() {
            *slot = value;
        }
    }

    pub fn read(&self) -> MutexGuard<'_, T> {
        crate::lock(&self.0)
    }
}
