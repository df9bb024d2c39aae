//! Transactions with any value in any field, allowed or not.

use fastrand::Rng;
use sigverify_transaction::Version;

#[derive(Clone)]
pub struct Draft {
    pub version: Version,
    pub signatures: u8,
    pub required: u8,
    pub readonly_signed: u8,
    pub readonly_unsigned: u8,
    pub keys: usize,
    pub instructions: Vec<Instruction>,
    /// Writable and read-only indexes of each lookup table; v0 only.
    pub tables: Vec<(usize, usize)>,
    /// v1 only.
    pub config_mask: u32,
    pub heap_size: u32,
    /// Which compact-u16, counted from 0, gets a needless zero byte.
    pub padded_length: Option<usize>,
}

#[derive(Clone)]
pub struct Instruction {
    pub program: u8,
    pub accounts: Vec<u8>,
    pub data: usize,
}

impl Instruction {
    pub const PLAIN: Self = Self {
        program: 1,
        accounts: Vec::new(),
        data: 0,
    };
}

impl Draft {
    /// A small, well-formed transaction.
    pub fn new(version: Version) -> Self {
        Self {
            version,
            signatures: 1,
            required: 1,
            readonly_signed: 0,
            readonly_unsigned: 0,
            keys: 2,
            instructions: vec![Instruction::PLAIN],
            tables: Vec::new(),
            config_mask: 0,
            heap_size: 64 * 1024,
            padded_length: None,
        }
    }

    pub fn sign(&mut self, signers: u8) {
        (self.signatures, self.required) = (signers, signers);
        self.keys = self.keys.max(signers.into());
    }

    pub fn last_instruction(&mut self) -> &mut Instruction {
        if self.instructions.is_empty() {
            self.instructions.push(Instruction::PLAIN);
        }
        self.instructions.last_mut().unwrap()
    }

    pub fn accounts(&self) -> usize {
        let looked_up = self
            .tables
            .iter()
            .map(|(writable, readonly)| writable + readonly);
        match self.version {
            Version::V0 => self.keys + looked_up.sum::<usize>(),
            _ => self.keys,
        }
    }

    /// Fills the last instruction with data, as near to `size` bytes in all as it can get.
    pub fn grow_to(&mut self, size: usize) {
        // The second round makes up for a length that has taken a second byte.
        for _ in 0..2 {
            let data = self.last_instruction().data;
            self.last_instruction().data = (data + size).saturating_sub(self.encode().len());
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Out {
            bytes: Vec::new(),
            rng: Rng::with_seed(7),
            lengths: 0,
            padded_length: self.padded_length,
        };
        match self.version {
            Version::V1 => self.encode_v1(&mut out),
            _ => self.encode_legacy_or_v0(&mut out),
        }
        out.bytes
    }

    fn header(&self) -> [u8; 3] {
        [self.required, self.readonly_signed, self.readonly_unsigned]
    }

    fn encode_legacy_or_v0(&self, out: &mut Out) {
        out.list(self.signatures.into(), 64);
        if self.version == Version::V0 {
            out.bytes.push(0x80);
        }
        out.bytes.extend(self.header());
        out.list(self.keys, 32);
        out.random(32);
        out.length(self.instructions.len());
        for instruction in &self.instructions {
            out.bytes.push(instruction.program);
            out.length(instruction.accounts.len());
            out.bytes.extend(&instruction.accounts);
            out.list(instruction.data, 1);
        }
        if self.version == Version::V0 {
            out.length(self.tables.len());
            for &(writable, readonly) in &self.tables {
                out.random(32);
                out.list(writable, 1);
                out.list(readonly, 1);
            }
        }
    }

    fn encode_v1(&self, out: &mut Out) {
        out.bytes.push(0x81);
        out.bytes.extend(self.header());
        out.bytes.extend(self.config_mask.to_le_bytes());
        out.random(32);
        out.bytes
            .extend([self.instructions.len() as u8, self.keys as u8]);
        out.random(32 * self.keys);
        for bit in (0..32).filter(|bit| self.config_mask >> bit & 1 == 1) {
            let value = if bit == 4 { self.heap_size } else { 12_345 };
            out.bytes.extend(value.to_le_bytes());
        }
        for instruction in &self.instructions {
            out.bytes
                .extend([instruction.program, instruction.accounts.len() as u8]);
            out.bytes.extend((instruction.data as u16).to_le_bytes());
        }
        for instruction in &self.instructions {
            out.bytes.extend(&instruction.accounts);
            out.random(instruction.data);
        }
        out.random(64 * usize::from(self.signatures));
    }
}

struct Out {
    bytes: Vec<u8>,
    rng: Rng,
    lengths: usize,
    padded_length: Option<usize>,
}

impl Out {
    fn random(&mut self, count: usize) {
        let mut random = vec![0; count];
        self.rng.fill(&mut random);
        self.bytes.extend(random);
    }

    fn length(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        if self.padded_length == Some(self.lengths) {
            self.bytes.extend([value as u8 | 0x80, 0]);
        } else {
            self.bytes.push(value as u8);
        }
        self.lengths += 1;
    }

    fn list(&mut self, count: usize, item_size: usize) {
        self.length(count);
        self.random(count * item_size);
    }
}
