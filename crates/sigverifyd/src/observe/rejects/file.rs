//! The capture on disk: `FILE`, and the older half in `FILE.1`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sigverify_traffic::{Format, Writer};

use crate::config::capture_file::{HEADER_LEN, header, older, replaceable_len};

pub(crate) struct Capture {
    path: PathBuf,
    /// The most bytes in each of the two files.
    max_len: u64,
    /// The current file, with the length of its header and whole records.
    open: Option<(File, u64)>,
}

impl Capture {
    pub(crate) fn new(path: PathBuf, max_size: u64) -> Self {
        Self {
            path,
            max_len: max_size / 2,
            open: None,
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Starts an empty file. One that has packets becomes the older half.
    pub(crate) fn begin(&mut self) -> io::Result<()> {
        self.open = None;
        match replaceable_len(&self.path)? {
            Some(len) if len > HEADER_LEN as u64 => {
                replaceable_len(&older(&self.path))?;
                fs::rename(&self.path, older(&self.path))?;
            }
            Some(_) => fs::remove_file(&self.path)?,
            None => {}
        }
        let mut options = File::options();
        let file = options
            .write(true)
            .create_new(true)
            .mode(0o640)
            .open(&self.path)?;
        file.write_all_at(&header()?, 0)?;
        self.open = Some((file, HEADER_LEN as u64));
        Ok(())
    }

    /// Appends one packet. After an error the file is as it was, and the next packet may fare
    /// better.
    pub(crate) fn append(
        &mut self,
        time: Duration,
        source: SocketAddr,
        destination: SocketAddr,
        payload: &[u8],
    ) -> io::Result<()> {
        let mut bytes = Vec::new();
        Writer::new(&mut bytes, Format::Pcap)?.write(time, source, destination, payload)?;
        let record = &bytes[HEADER_LEN..];
        if !self.can_take(record.len() as u64) {
            self.begin()?;
        }
        let (file, len) = self.open.as_mut().ok_or(ErrorKind::NotFound)?;
        // Half a record would make the rest of the file unreadable, so a failed write is cut off
        // again.
        file.write_all_at(record, *len)
            .inspect_err(|_| drop(file.set_len(*len)))?;
        *len += record.len() as u64;
        Ok(())
    }

    /// Whether the open file can take this many more bytes. It cannot if it is full, or if the
    /// operator has moved, removed or emptied it.
    fn can_take(&self, bytes: u64) -> bool {
        let Some((file, len)) = &self.open else {
            return false;
        };
        let (Ok(ours), Ok(named)) = (file.metadata(), fs::metadata(&self.path)) else {
            return false;
        };
        ours.ino() == named.ino() && ours.len() == *len && len + bytes <= self.max_len
    }
}
