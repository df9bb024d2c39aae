//! A stream of bytes with a window to look ahead in.

use std::io::{self, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

const READ_SIZE: usize = 128 * 1024;

pub(super) struct Input {
    source: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Ended,
    /// Compressed data stopped before its end.
    Cut,
}

impl Input {
    pub(super) fn new(source: impl Read + Send + 'static) -> Self {
        Self {
            source: Box::new(source),
            buffer: Vec::new(),
            start: 0,
            end: 0,
            state: State::Open,
        }
    }

    /// Unpacks up to two layers of gzip or zstd.
    pub(super) fn decompressed(mut self) -> io::Result<Self> {
        for _ in 0..2 {
            self = match self.peek(4)? {
                [0x1f, 0x8b, ..] => Self::new(MultiGzDecoder::new(self)),
                // A frame, or the skippable one that pzstd starts with.
                [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                    Self::new(zstd::Decoder::new(self)?)
                }
                _ => break,
            };
        }
        Ok(self)
    }

    /// What has been read and not yet consumed.
    pub(super) fn window(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// The window, grown to at least `count` bytes unless the input ends first.
    pub(super) fn peek(&mut self, count: usize) -> io::Result<&[u8]> {
        while self.window().len() < count && self.grow()? {}
        Ok(self.window())
    }

    /// Adds to the window with one read; false at the end of the input.
    /// The caller bounds memory by bounding the window.
    pub(super) fn grow(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.buffer.len() < self.end + READ_SIZE {
            self.buffer.resize(self.end + READ_SIZE, 0);
        }
        while self.state == State::Open {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.state = State::Ended,
                Ok(count) => {
                    self.end += count;
                    return Ok(true);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.state = State::Cut,
                Err(error) => return Err(error),
            }
        }
        Ok(false)
    }

    /// Whether the input turned out to be compressed data without its end.
    pub(super) fn was_cut(&self) -> bool {
        self.state == State::Cut
    }
}

impl Read for Input {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        match (self.window(), self.state) {
            ([], State::Open) => self.source.read(out),
            ([], State::Cut) => Err(ErrorKind::UnexpectedEof.into()),
            (mut window, _) => window.read(out).inspect(|&count| self.consume(count)),
        }
    }
}
