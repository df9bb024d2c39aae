//! Whose XDP program is on an interface.

use std::{fmt, fs};

use crate::netlink::text;
use crate::program;
use crate::sys::bpf;

/// An attached XDP program, with as much about it as this process may see.
#[derive(Clone, Debug)]
pub struct Holder {
    id: u32,
    /// The program's name, which only a process with `CAP_SYS_ADMIN` can read.
    name: Option<String>,
    /// The ID and the name of a process that has it open.
    process: Option<(u32, String)>,
}

impl Holder {
    pub(crate) fn identify(id: u32) -> Self {
        let name = bpf::program_name(id).ok().map(|name| text(&name));
        Self {
            id,
            name: name.filter(|name| !name.is_empty()),
            process: process_with(id),
        }
    }

    /// Whether the program is this crate's, as that of a running daemon is.
    pub fn is_ours(&self) -> bool {
        let process = self.process.as_ref().map(|(_, name)| name);
        self.name
            .as_ref()
            .or(process)
            .is_some_and(|name| name == program::NAME)
    }
}

/// Finds a process that has the program open. In `fdinfo`, the kernel shows the program's ID beside
/// each descriptor of the program or of its link.
fn process_with(program: u32) -> Option<(u32, String)> {
    let wanted = format!("prog_id:\t{program}\n");
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let pid = process.file_name().to_str()?.parse().ok()?;
        let descriptors = fs::read_dir(process.path().join("fdinfo")).ok()?;
        let mut infos = descriptors.flat_map(|entry| fs::read_to_string(entry?.path()));
        infos.find(|info| info.contains(&wanted))?;
        let name = fs::read(process.path().join("comm")).ok()?;
        Some((pid, text(name.trim_ascii_end())))
    })
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "XDP program {}", self.id)?;
        if let Some(name) = &self.name {
            write!(f, " ({name})")?;
        }
        match &self.process {
            Some((pid, name)) => write!(f, " of process {pid} ({name})"),
            None => write!(
                f,
                ", which `sudo bpftool prog show id {}` describes",
                self.id
            ),
        }
    }
}
