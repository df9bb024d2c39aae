//! The few BPF instructions that the program needs, encoded as in RFC 9669.

use std::os::fd::{AsFd, AsRawFd};

use crate::sys::bpf::{Instruction, Map};

/// R0 holds a result and R1 to R5 arguments. R6 to R9 survive a call, and R10 is the stack's top.
#[derive(Clone, Copy)]
pub(crate) struct Register(pub u8);

#[derive(Clone, Copy)]
pub(crate) enum Operand {
    Register(Register),
    Immediate(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(value: i32) -> Self {
        Self::Immediate(value)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Size {
    U8 = 0x10,
    U16 = 0x08,
    U32 = 0x00,
    U64 = 0x18,
}

/// Arithmetic on 64 bits.
#[derive(Clone, Copy)]
pub(crate) enum Alu {
    Add = 0x07,
    Sub = 0x17,
    Mul = 0x27,
    And = 0x57,
    Mod = 0x97,
    Mov = 0xb7,
}

/// Unsigned comparisons.
#[derive(Clone, Copy)]
pub(crate) enum Condition {
    Equal = 0x15,
    Greater = 0x25,
    /// Compares only the low 32 bits, since a 64-bit comparison would extend an immediate's sign.
    NotEqual32 = 0x56,
}

/// The kernel's functions, by their numbers in linux/bpf.h.
#[derive(Clone, Copy)]
pub(crate) enum Helper {
    MapLookupElem = 1,
    RedirectMap = 51,
    XdpGetBuffLen = 188,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Label(usize);

#[derive(Default)]
pub(crate) struct Assembler {
    code: Vec<Instruction>,
    labels: usize,
    /// The position of each jump whose label is yet to be placed.
    jumps: Vec<(usize, Label)>,
}

impl Assembler {
    pub(crate) fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels)
    }

    /// Makes the earlier jumps to `label` come here. The program never jumps back.
    pub(crate) fn place(&mut self, label: Label) {
        for (jump, _) in self.jumps.extract_if(.., |(_, to)| *to == label) {
            self.code[jump].offset = (self.code.len() - jump - 1) as i16;
        }
    }

    /// Whether an earlier jump goes to `label`. The verifier refuses code that nothing reaches.
    pub(crate) fn is_used(&self, label: Label) -> bool {
        self.jumps.iter().any(|&(_, to)| to == label)
    }

    pub(crate) fn alu(&mut self, operation: Alu, to: Register, operand: impl Into<Operand>) {
        self.with_operand(operation as u8, to, operand.into());
    }

    /// `to = base + offset`
    pub(crate) fn address(&mut self, to: Register, base: Register, offset: i16) {
        self.alu(Alu::Mov, to, base);
        self.alu(Alu::Add, to, i32::from(offset));
    }

    pub(crate) fn load(&mut self, size: Size, to: Register, base: Register, offset: i16) {
        self.emit(0x61 | size as u8, to, base, offset, 0);
    }

    pub(crate) fn store(&mut self, size: Size, base: Register, offset: i16, value: Register) {
        self.emit(0x63 | size as u8, base, value, offset, 0);
    }

    pub(crate) fn atomic_add(&mut self, base: Register, offset: i16, value: Register) {
        self.emit(0xc3 | Size::U64 as u8, base, value, offset, 0);
    }

    /// A 64-bit load in two instructions, whose source of 1 marks a map's descriptor.
    pub(crate) fn load_map(&mut self, to: Register, map: &Map) {
        self.emit(0x18, to, Register(1), 0, map.as_fd().as_raw_fd());
        self.code.push(Instruction::default());
    }

    pub(crate) fn jump(&mut self, to: Label) {
        self.jumps.push((self.code.len(), to));
        self.with_operand(0x05, Register(0), 0.into());
    }

    pub(crate) fn jump_if(
        &mut self,
        left: Register,
        is: Condition,
        right: impl Into<Operand>,
        to: Label,
    ) {
        self.jumps.push((self.code.len(), to));
        self.with_operand(is as u8, left, right.into());
    }

    pub(crate) fn call(&mut self, helper: Helper) {
        self.with_operand(0x85, Register(0), (helper as i32).into());
    }

    pub(crate) fn exit(&mut self) {
        self.with_operand(0x95, Register(0), 0.into());
    }

    pub(crate) fn finish(self) -> Vec<Instruction> {
        assert!(self.jumps.is_empty(), "a label was never placed");
        self.code
    }

    fn with_operand(&mut self, opcode: u8, to: Register, operand: Operand) {
        match operand {
            Operand::Register(from) => self.emit(opcode | 0x08, to, from, 0, 0),
            Operand::Immediate(value) => self.emit(opcode, to, Register(0), 0, value),
        }
    }

    fn emit(&mut self, opcode: u8, to: Register, from: Register, offset: i16, immediate: i32) {
        self.code.push(Instruction {
            opcode,
            registers: if cfg!(target_endian = "little") {
                from.0 << 4 | to.0
            } else {
                to.0 << 4 | from.0
            },
            offset,
            immediate,
        });
    }
}
