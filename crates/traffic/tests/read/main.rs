//! The reader, on files made here in every form that it takes.

mod captures;
mod fields;
mod requests;
mod tables;
mod text;
mod tunnels;

use std::io::Write;

use sigverify_traffic::{Generator, Packet, Profile, ReadOptions, Reader, Summary};
use tempfile::NamedTempFile;

fn transactions(count: usize) -> Vec<Vec<u8>> {
    let generator = Generator::new(&Profile::default()).unwrap();
    generator
        .iter()
        .take(count)
        .map(|packet| packet.bytes)
        .collect()
}

fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

struct Outcome {
    packets: Vec<Packet>,
    summary: Summary,
    error: Option<String>,
}

impl Outcome {
    /// The payloads of a file that was read to its end.
    #[track_caller]
    fn payloads(&self) -> Vec<Vec<u8>> {
        assert_eq!(self.error, None);
        assert_eq!(self.summary.packets, self.packets.len() as u64);
        self.packets
            .iter()
            .map(|packet| packet.bytes.clone())
            .collect()
    }

    #[track_caller]
    fn hints(&self, words: &str) {
        let hints = &self.summary.hints;
        assert!(
            hints.iter().any(|hint| hint.contains(words)),
            "{words:?} in {hints:?}"
        );
    }

    #[track_caller]
    fn fails_with(&self, words: &str) {
        let error = self.error.as_deref().unwrap_or("no error");
        assert!(error.contains(words), "{error}");
    }
}

fn read(content: impl AsRef<[u8]>) -> Outcome {
    read_with(content, &ReadOptions::default())
}

fn read_with(content: impl AsRef<[u8]>, options: &ReadOptions) -> Outcome {
    let file = file(content);
    read_all(Reader::open(&[file.path().into()], options).unwrap())
}

fn read_all(mut reader: Reader) -> Outcome {
    let (mut packets, mut error) = (Vec::new(), None);
    for item in &mut reader {
        match item {
            Ok(packet) => packets.push(packet),
            Err(problem) => assert_eq!(error.replace(problem.to_string()), None),
        }
    }
    Outcome {
        packets,
        summary: reader.summary(),
        error,
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// `text` as various editors and shells save it.
fn saved_forms(text: &str) -> Vec<Vec<u8>> {
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    vec![
        text.into(),
        text.replace('\n', "\r").into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
        windows.into(),
    ]
}
