//! Reading and setting the CPUs that the calling thread may run on.

use std::io;
use std::path::Path;

use rustix::io::Errno;
use rustix::thread::{CpuSet as Mask, sched_getaffinity, sched_setaffinity};

use crate::{CpuSet, Topology};

/// The CPUs that the calling thread may run on.
pub fn affinity() -> io::Result<CpuSet> {
    let mask = sched_getaffinity(None)?;
    Ok((0..Mask::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect())
}

/// Pins the calling thread to one CPU; see [`confine`].
pub fn pin(cpu: usize) -> io::Result<()> {
    confine(&CpuSet::from_iter([cpu]))
}

/// Confines the calling thread to exactly `cpus`.
///
/// The CPUs need not be in the inherited mask, which never holds isolated CPUs. The kernel silently
/// leaves out those that it can't grant, so the mask is read back; if any is missing, the old mask
/// is restored.
pub fn confine(cpus: &CpuSet) -> io::Result<()> {
    let before = sched_getaffinity(None)?;
    let mut mask = Mask::new();
    for cpu in cpus.iter().filter(|&cpu| cpu < Mask::MAX_CPU) {
        mask.set(cpu);
    }
    let granted = match sched_setaffinity(None, &mask) {
        Ok(()) => affinity()?,
        Err(Errno::INVAL) if !cpus.is_empty() => CpuSet::default(),
        Err(errno) => {
            let message = format!("cannot pin a thread to CPU {cpus}: {errno}");
            return Err(io::Error::new(errno.kind(), message));
        }
    };
    match cpus.iter().find(|&cpu| !granted.contains(cpu)) {
        None => Ok(()),
        Some(cpu) => {
            sched_setaffinity(None, &before)?;
            Err(explain_unavailable(cpu))
        }
    }
}

fn explain_unavailable(cpu: usize) -> io::Error {
    let cause = match Topology::read(Path::new("/")) {
        Ok(topology) if topology.cpu(cpu).is_none() => format!(
            "it does not exist or is offline; the online CPUs are {}",
            topology.online()
        ),
        _ => "it is outside this process's cpuset; widen the container's --cpuset-cpus \
              or the unit's AllowedCPUs, or choose another"
            .to_owned(),
    };
    let message = format!("cannot pin a thread to CPU {cpu}: {cause}");
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// After the first pin the other CPUs are outside the mask, as isolated ones are.
    #[test]
    fn pinning_goes_by_the_kernels_numbers_even_outside_the_mask() {
        for cpu in affinity().unwrap().iter().rev().take(4) {
            pin(cpu).unwrap();
            assert_eq!(rustix::thread::sched_getcpu(), cpu);
            assert_eq!(affinity().unwrap(), CpuSet::from_iter([cpu]));
        }
    }

    #[test]
    fn a_missing_cpu_is_named_and_the_mask_is_kept() {
        let before = affinity().unwrap();
        let real = before.iter().next().unwrap();
        for (cpus, missing) in [
            (vec![1023], 1023),
            (vec![real, 1023], 1023),
            (vec![5000], 5000),
        ] {
            let error = confine(&cpus.into_iter().collect()).unwrap_err();
            let expected = format!("CPU {missing}: it does not exist");
            assert!(error.to_string().contains(&expected), "{error}");
            assert_eq!(affinity().unwrap(), before);
        }
    }
}
