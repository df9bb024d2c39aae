//! Hosts on which a system call is barred.

use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// Runs `test` on a thread where, as in the programs that it starts, a system call fails.
pub fn with_failing_call(call: i64, errno: i32, test: impl FnOnce() + Send + 'static) {
    let (others, this) = (SeccompAction::Allow, SeccompAction::Errno(errno as u32));
    let architecture = std::env::consts::ARCH.try_into().unwrap();
    let filter = SeccompFilter::new([(call, vec![])].into(), others, this, architecture);
    let program = BpfProgram::try_from(filter.unwrap()).unwrap();
    let filtered = thread::spawn(move || {
        seccompiler::apply_filter(&program).unwrap();
        test();
    });
    filtered.join().unwrap();
}
