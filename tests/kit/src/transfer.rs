//! Transactions that a real validator would run.

const COMPUTE_BUDGET: [u8; 32] = key("ComputeBudget111111111111111111111111111111");
pub(crate) const RECENT_BLOCKHASHES: [u8; 32] = key("SysvarRecentB1ockHashes11111111111111111111");

const fn key(base58: &str) -> [u8; 32] {
    bs58::decode(base58.as_bytes()).into_array_const_unwrap()
}

/// A legacy transaction with one signer and one transfer of the System program.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// The signer.
    pub payer: [u8; 32],
    /// The recipient.
    pub to: [u8; 32],
    /// The amount, which also tells transfers apart.
    pub lamports: u64,
    /// A recent blockhash, or the nonce's value.
    pub blockhash: [u8; 32],
    /// A nonce account to advance first. The payer is its authority.
    pub nonce: Option<[u8; 32]>,
    /// The data of each Compute Budget instruction.
    pub budget: Vec<Vec<u8>>,
}

impl Transfer {
    /// A plain transfer, whose fee is 5,000 lamports.
    pub fn new(payer: [u8; 32], blockhash: [u8; 32], lamports: u64) -> Self {
        Self {
            payer,
            to: [0x77; 32],
            lamports,
            blockhash,
            nonce: None,
            budget: Vec::new(),
        }
    }

    /// Adds `lamports` to the fee.
    pub fn with_priority_fee(mut self, lamports: u64) -> Self {
        // A price is in millionths of a lamport for each unit.
        self.budget = vec![
            [&[2][..], &10_000_u32.to_le_bytes()].concat(),
            [&[3][..], &(100 * lamports).to_le_bytes()].concat(),
        ];
        self
    }

    /// The transaction, with the signature that `sign` gives its message.
    pub fn encode(&self, sign: impl FnOnce(&[u8]) -> [u8; 64]) -> Vec<u8> {
        let mut keys = vec![self.payer, self.to];
        keys.extend(self.nonce);
        let writable = keys.len();
        let mut readonly = |key| {
            keys.push(key);
            keys.len() as u8 - 1
        };
        let system = readonly([0; 32]);
        let mut instructions = Vec::new();
        if self.nonce.is_some() {
            let accounts = vec![2, readonly(RECENT_BLOCKHASHES), 0];
            instructions.push((system, accounts, 4_u32.to_le_bytes().to_vec()));
        }
        if !self.budget.is_empty() {
            let program = readonly(COMPUTE_BUDGET);
            instructions.extend(
                self.budget
                    .iter()
                    .map(|data| (program, vec![], data.clone())),
            );
        }
        let transfer = [&2_u32.to_le_bytes()[..], &self.lamports.to_le_bytes()].concat();
        instructions.push((system, vec![0, 1], transfer));

        let mut message = vec![1, 0, (keys.len() - writable) as u8, keys.len() as u8];
        message.extend(keys.as_flattened());
        message.extend(self.blockhash);
        message.push(instructions.len() as u8);
        for (program, accounts, data) in instructions {
            message.push(program);
            for list in [accounts, data] {
                message.push(list.len() as u8);
                message.extend(list);
            }
        }
        [&[1], &sign(&message)[..], &message].concat()
    }
}
