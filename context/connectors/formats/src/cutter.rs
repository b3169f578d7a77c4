use crate::block::{Block, BlockInfo};
use crate::buffer::Buffer;
use crate::framing::{EXCERPT_BYTES, Framing};

/// Cuts the bytes of one input, which arrive in order, into blocks of whole records.
pub struct Cutter {
    framing: Framing,
    block_offset: u64,
    records_cut: u64,
    /// This many unused bytes are known to hold no record's end.
    searched: usize,
    /// Whether the rest of a line that was too long is being dropped.
    is_skipping: bool,
}

impl Cutter {
    /// A cutter at the start of an input.
    pub fn new(framing: Framing) -> Self {
        Self { framing, block_offset: 0, records_cut: 0, searched: 0, is_skipping: false }
    }

    /// The input's framing, which its byte-order mark may have changed.
    pub fn framing(&self) -> Framing {
        self.framing
    }

    /// Where in the input the block that was just cut begins.
    pub fn block_offset(&self) -> u64 {
        self.block_offset
    }

    /// The next block, if there is one yet. At the end of the input, a last line needs no newline.
    pub fn cut(
        &mut self,
        buffer: &mut Buffer,
        max_records: Option<u64>,
        at_end: bool,
    ) -> Option<Block> {
        if buffer.offset() == 0
            && let Some((framing, bom_length)) = self.framing.for_bom(buffer.unused())
        {
            self.framing = framing;
            self.searched = 0;
            buffer.consume(bom_length);
        }
        self.block_offset = buffer.offset();
        if self.is_skipping {
            return self.skip_line(buffer);
        }

        let bytes = buffer.unused();
        let searched = std::mem::take(&mut self.searched);
        let length = match self.framing.last_end(&bytes[searched..], max_records) {
            Some(end) => searched + end,
            None if bytes.len() > self.framing.limit() => return Some(self.refuse_line(buffer)),
            None if at_end && !bytes.is_empty() => bytes.len(),
            None => {
                self.searched = self.whole_units(bytes);
                return None;
            }
        };
        let block = self.next_block(&bytes[..length], BlockInfo::new(self.framing));
        buffer.consume(length);
        Some(block)
    }

    /// A bad record that stands for a failure of the input itself.
    pub fn failure(&self, cause: String) -> Block {
        let info = BlockInfo::defective(self.framing, cause);
        Block { bytes: Vec::new(), records_before: self.records_cut, info }
    }

    /// Makes a bad record of the start of a line that is too long, and begins to drop the rest.
    fn refuse_line(&mut self, buffer: &mut Buffer) -> Block {
        let bytes = buffer.unused();
        let excerpt = &bytes[..bytes.len().min(EXCERPT_BYTES)];
        let info = BlockInfo::defective(self.framing, self.framing.too_long());
        let block = self.next_block(excerpt, info);
        buffer.consume(self.whole_units(bytes));
        self.is_skipping = true;
        block
    }

    /// Gives an empty block for what it drops, so that an endless line cannot keep the caller for ever.
    fn skip_line(&mut self, buffer: &mut Buffer) -> Option<Block> {
        let end = self.framing.ends(buffer.unused()).next();
        self.is_skipping = end.is_none();
        let dropped = end.unwrap_or(self.whole_units(buffer.unused()));
        if dropped == 0 {
            return None;
        }
        buffer.consume(dropped);
        Some(Block::default())
    }

    fn next_block(&mut self, bytes: &[u8], info: BlockInfo) -> Block {
        let records_before = self.records_cut;
        // A block with no record's end in it is still one record.
        self.records_cut += self.framing.count(bytes).max(1);
        Block { bytes: bytes.to_vec(), records_before, info }
    }

    /// The length of `bytes` without an incomplete unit at their end.
    fn whole_units(&self, bytes: &[u8]) -> usize {
        bytes.len() - bytes.len() % self.framing.unit()
    }
}
