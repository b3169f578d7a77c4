use microbeat_dstream::{
    BoxError, Data, Demand, Emitter, Recovery, Source, SplitReader, Storable, Supply,
};
use microbeat_formats::{Block, Buffer, Cutter, Format, Parser};
use microbeat_rig::{Captured, Rig};

/// A source of blocks that are cut already.
struct Blocks<T> {
    parser: Parser<T>,
    blocks: std::vec::IntoIter<Block>,
}

impl<T: Data> Source for Blocks<T> {
    type Record = T;
    type Split = Block;

    fn kind(&self) -> &'static str {
        "blocks"
    }

    fn recovery(&self) -> Recovery {
        Recovery::Lose
    }

    fn reader(&self) -> impl SplitReader<Block, T> + use<T> {
        let parser = self.parser.clone();
        move |block: &mut Block, out: &mut Emitter<'_, T>| {
            let mut locate = |index| parser.framing().position(block.records_before + index + 1);
            parser.parse(&block.info, &block.bytes, &mut locate, out)
        }
    }

    fn plan(&mut self, demand: &mut Demand<'_, Block>) -> Result<Supply, BoxError> {
        let Some(block) = self.blocks.next() else { return Ok(Supply::Ended) };
        demand.offer(block);
        Ok(Supply::Open)
    }
}

struct Parsed<T> {
    records: Vec<T>,
    bad_positions: Vec<String>,
}

/// Parses `bytes`, which arrive `step` at a time.
fn parse<T: Storable>(format: Format<T>, bytes: &[u8], step: usize) -> Parsed<T> {
    let parser = Parser::from(format);
    let mut cutter = Cutter::new(parser.framing());
    let mut buffer = Buffer::default();
    let mut blocks = Vec::new();
    for mut piece in bytes.chunks(step).chain([&[][..]]) {
        let at_end = buffer.fill(&mut piece).unwrap() == 0;
        while let Some(block) = cutter.cut(&mut buffer, None, at_end) {
            blocks.push(block);
        }
    }

    let mut rig = Rig::new(2);
    let stream = rig.input(Blocks { parser, blocks: blocks.into_iter() });
    let records = Captured::of(&stream);
    let bad_positions = Captured::of(&stream.bad_records().map(|bad| bad.position));
    rig.advance(1).unwrap();
    Parsed { records: records.take_records(), bad_positions: bad_positions.take_records() }
}

#[test]
fn lines_and_their_numbers_do_not_depend_on_how_the_bytes_arrive() {
    let text = "\u{feff}é\r\n\nthis line is too long\n\u{a00}\u{100}\nend";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        for step in 1..=bytes.len() {
            let parsed = parse(Format::text().max_line(8), bytes, step);
            assert_eq!(parsed.records, ["é", "", "\u{a00}\u{100}", "end"], "step {step}");
            assert_eq!(parsed.bad_positions, ["line 3"], "step {step}");
        }
    }
}

#[test]
fn a_bad_line_deep_in_a_block_has_its_own_number() {
    let text = "1\n".repeat(20_000) + "x\n2";
    let parsed = parse(Format::<u8>::json(), text.as_bytes(), text.len());
    assert_eq!(parsed.records, [vec![1; 20_000], vec![2]].concat());
    assert_eq!(parsed.bad_positions, ["line 20001"]);
}

#[test]
fn fixed_records_do_not_depend_on_how_the_bytes_arrive() {
    for step in 1..=7 {
        let parsed = parse(Format::fixed_length(3), b"\xff\xfe\nabcd", step);
        assert_eq!(parsed.records, [b"\xff\xfe\n", b"abc"]);
        assert_eq!(parsed.bad_positions, ["record 3"]);
    }
}

#[test]
fn json_floats_are_read_exactly() {
    let floats: Vec<f64> = (1..=2000).map(|n| f64::from(n) / 7.0).collect();
    let text: String = floats.iter().map(|float| format!("{float:?}\n")).collect();
    assert_eq!(parse(Format::<f64>::json(), text.as_bytes(), 4096).records, floats);
}
