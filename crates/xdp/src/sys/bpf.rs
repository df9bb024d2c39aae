//! The commands of bpf(2) that are needed here. Each struct is the start of that command's part
//! of `union bpf_attr`; the kernel takes the rest as zero.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

// From linux/bpf.h and linux/if_link.h.
const BPF_MAP_CREATE: u32 = 0;
const BPF_MAP_LOOKUP_ELEM: u32 = 1;
const BPF_MAP_UPDATE_ELEM: u32 = 2;
const BPF_MAP_DELETE_ELEM: u32 = 3;
const BPF_PROG_LOAD: u32 = 5;
const BPF_PROG_GET_FD_BY_ID: u32 = 13;
const BPF_OBJ_GET_INFO_BY_FD: u32 = 15;
const BPF_LINK_CREATE: u32 = 28;
const BPF_PROG_TYPE_XDP: u32 = 6;
const BPF_XDP: u32 = 37;
const BPF_F_NO_PREALLOC: u32 = 1;
const BPF_F_XDP_HAS_FRAGS: u32 = 1 << 5;
const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
const NAME_SIZE: usize = 16;

/// `struct bpf_insn`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Instruction {
    pub opcode: u8,
    pub registers: u8,
    pub offset: i16,
    pub immediate: i32,
}

/// # Safety
/// `attributes` must suit `command` and have no padding, and each address in it must be valid
/// for what the command does there.
unsafe fn bpf<T>(command: u32, mut attributes: T) -> io::Result<i32> {
    // SAFETY: the pointer and size describe `attributes`, and the caller vouches for the rest.
    match unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<T>()) } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
/// As for [`bpf`], and `command` must return a new descriptor.
unsafe fn open<T>(command: u32, attributes: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the call, and nothing else owns a new descriptor.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attributes)?)) }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MapKind {
    Array = 2,
    LpmTrie = 11,
    XskMap = 17,
}

pub(crate) struct Map {
    descriptor: OwnedFd,
    key_size: usize,
    value_size: usize,
}

#[repr(C)]
struct Element {
    map: i32,
    unused: u32,
    key: u64,
    value: u64,
}

impl Map {
    pub(crate) fn new(
        kind: MapKind,
        key_size: usize,
        value_size: usize,
        entries: usize,
    ) -> io::Result<Self> {
        let flags = match kind {
            MapKind::LpmTrie => BPF_F_NO_PREALLOC,
            _ => 0,
        };
        let [key, value, entries] = [key_size, value_size, entries].map(|number| number as u32);
        Ok(Self {
            // SAFETY: these are the command's first five fields, and none is an address.
            descriptor: unsafe { open(BPF_MAP_CREATE, [kind as u32, key, value, entries, flags])? },
            key_size,
            value_size,
        })
    }

    pub(crate) fn lookup(&self, key: &[u8], value: &mut [u8]) -> io::Result<()> {
        assert_eq!(value.len(), self.value_size);
        // SAFETY: the kernel reads one key and writes one value, whose sizes were checked.
        unsafe {
            bpf(
                BPF_MAP_LOOKUP_ELEM,
                self.element(key, value.as_mut_ptr() as u64),
            )
        }
        .map(drop)
    }

    pub(crate) fn update(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        assert_eq!(value.len(), self.value_size);
        // SAFETY: the kernel reads one key and one value, whose sizes were checked.
        unsafe {
            bpf(
                BPF_MAP_UPDATE_ELEM,
                self.element(key, value.as_ptr() as u64),
            )
        }
        .map(drop)
    }

    pub(crate) fn delete(&self, key: &[u8]) -> io::Result<()> {
        // SAFETY: the kernel reads one key, whose size was checked.
        unsafe { bpf(BPF_MAP_DELETE_ELEM, self.element(key, 0)) }.map(drop)
    }

    fn element(&self, key: &[u8], value: u64) -> Element {
        assert_eq!(key.len(), self.key_size);
        Element {
            map: self.descriptor.as_raw_fd(),
            unused: 0,
            key: key.as_ptr() as u64,
            value,
        }
    }
}

impl AsFd for Map {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// Loads an XDP program that allows frames of several buffers, as a large MTU needs.
pub(crate) fn load_xdp(name: &str, code: &[Instruction]) -> io::Result<OwnedFd> {
    #[derive(Default)]
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        code: u64,
        license: u64,
        log_and_version: [u32; 5],
        flags: u32,
        name: [u8; NAME_SIZE],
        offload_device: u32,
        attach_type: u32,
    }
    let mut load = Load {
        kind: BPF_PROG_TYPE_XDP,
        length: code.len() as u32,
        code: code.as_ptr() as u64,
        license: c"Apache-2.0".as_ptr() as u64,
        flags: BPF_F_XDP_HAS_FRAGS,
        attach_type: BPF_XDP,
        ..Load::default()
    };
    load.name[..name.len()].copy_from_slice(name.as_bytes());
    // SAFETY: the kernel reads `length` instructions and a C string, which both outlive the call.
    unsafe { open(BPF_PROG_LOAD, load) }
}

/// Attaches through a link, which never replaces a program and lasts as long as its descriptor.
pub(crate) fn attach_xdp(program: BorrowedFd, device: u32, in_driver: bool) -> io::Result<OwnedFd> {
    let mode = if in_driver {
        XDP_FLAGS_DRV_MODE
    } else {
        XDP_FLAGS_SKB_MODE
    };
    let link = [program.as_raw_fd() as u32, device, BPF_XDP, mode];
    // SAFETY: these are the command's first four fields, and none is an address.
    unsafe { open(BPF_LINK_CREATE, link) }
}

/// The name of any loaded program, padded with zeros.
pub(crate) fn program_name(id: u32) -> io::Result<[u8; NAME_SIZE]> {
    /// The start of `struct bpf_prog_info`.
    #[derive(Default)]
    #[repr(C)]
    struct Info {
        before: [u64; 8],
        name: [u8; NAME_SIZE],
    }
    #[repr(C)]
    struct Query {
        program: i32,
        size: u32,
        info: u64,
    }
    // SAFETY: the ID is the command's first field.
    let program = unsafe { open(BPF_PROG_GET_FD_BY_ID, id)? };
    let mut info = Info::default();
    let query = Query {
        program: program.as_raw_fd(),
        size: size_of::<Info>() as u32,
        info: &raw mut info as u64,
    };
    // SAFETY: the kernel writes at most `size` bytes to `info`, whose own addresses are null.
    unsafe { bpf(BPF_OBJ_GET_INFO_BY_FD, query)? };
    Ok(info.name)
}
