//! Any table under any filter, against a model that shares no code with the library. The seeded tests and the fuzz
//! targets `packed_scan` and `packed_import` both run it.

use std::cmp::Ordering;
use std::sync::LazyLock;

use fastrand::Rng;
use offheap::codec::Rows;
use offheap::column::{Column, Filter, Literal, col};
use offheap::row::{DataType, Field, Interval, Layout, Schema, Value, Variant};
use offheap::{BlockId, BlockManager, Blocks, Compression, Origin, StorageLevel};

/// Choices come from the input while it lasts, and then from a generator that it seeded.
pub struct Choices<'a>(&'a [u8], Rng);

impl<'a> Choices<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        let (seed, rest) = input.split_first_chunk::<2>().unwrap_or((&[0; 2], &[]));
        Self(rest, Rng::with_seed(u16::from_le_bytes(*seed).into()))
    }

    pub fn below(&mut self, count: usize) -> usize {
        let bytes = self.0.split_off(..if count > 256 { 3 } else { 1 });
        let number = bytes.map(|bytes| bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte)));
        number.unwrap_or_else(|| self.1.usize(..)) % count
    }

    pub fn among<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }
}

fn schema(choices: &mut Choices<'_>, most: usize, depth: u8) -> Schema {
    let fields = (0..1 + choices.below(most)).map(|index| match choices.below(40) {
        0 => Field::new(format!("c{index}"), DataType::Void, true),
        draw => Field::new(format!("c{index}"), data_type(choices, depth), draw % 2 == 0),
    });
    Schema::new(fields.collect::<Vec<_>>()).unwrap()
}

fn data_type(choices: &mut Choices<'_>, depth: u8) -> DataType {
    use DataType::*;
    let flat = [Boolean, Int8, Int16, Int32, Int64, Int64, Float32, Float64, Float64, Date, Timestamp, String, String];
    let flat = [&flat[..], &[Binary, Decimal(18, 2), Decimal(38, 3), CalendarInterval, Variant]].concat();
    let inner = |choices: &mut Choices<'_>| Box::new(data_type(choices, depth - 1));
    match choices.below(if depth == 0 { 1 } else { 16 }) {
        13 => Array { element: inner(choices), nullable: choices.below(2) == 0 },
        14 => Map { key: inner(choices), value: inner(choices), nullable: choices.below(2) == 0 },
        15 => Struct(schema(choices, 3, depth - 1)),
        _ => choices.among(&flat),
    }
}

/// Words, then a short repeating pattern, then noise that is not UTF-8. Strings are cut from it.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let (mut random, words) =
        (Rng::with_seed(1), ["final ", "deposits ", "sleep ", "quickly ", "é", "above the ", "x"]);
    let mut text: Vec<u8> = (0..).flat_map(|_| words[random.usize(..words.len())].bytes()).take(PART).collect();
    text.extend(b"ab\0".iter().cycle().take(PART));
    text.extend((0..PART + 400).map(|_| random.u8(..)));
    text
});
const PART: usize = 1 << 16;

/// How one column's values are spread. Each form suits one of the encodings, or defeats it.
struct Pattern {
    random: Rng,
    /// The chances, in 1,000, of a null, of repeating the value before, and of an outlier.
    chances: [u32; 3],
    form: usize,
    bits: u32,
    step: i128,
    base: i128,
    last: i128,
    longest: usize,
    children: Vec<Pattern>,
}

impl Pattern {
    fn new(choices: &mut Choices<'_>, data_type: &DataType) -> Self {
        let children = match data_type {
            DataType::Array { element, .. } => vec![&**element],
            DataType::Map { key, value, .. } => vec![&**key, &**value],
            DataType::Struct(schema) => schema.fields().iter().map(Field::data_type).collect(),
            _ => Vec::new(),
        };
        Self {
            random: choices.1.fork(),
            chances: [[0, 2, 500, 1000], [0, 0, 700, 999], [0, 0, 3, 60]].map(|chances| choices.among(&chances)),
            form: choices.below(6),
            bits: choices.among(&[0, 1, 2, 3, 5, 8, 11, 14, 17, 25, 26, 32, 56, 57, 64, 120]),
            step: choices.among(&[1, 1, 1, 3, 100, 1 << 33]),
            base: choices.among(&[0, 0, -5, 1 << 30, i64::MIN.into(), i64::MAX.into()]),
            last: 0,
            longest: choices.among(&[1, 6, 14, 40, 40, 150]),
            children: children.into_iter().map(|child| Self::new(choices, child)).collect(),
        }
    }

    fn happens(&mut self, chance: usize) -> bool {
        self.random.u32(..1000) < self.chances[chance]
    }

    fn number(&mut self) -> i128 {
        let draw = self.random.i128(..) & ((1 << self.bits) - 1);
        self.last = match self.form % 3 {
            _ if self.happens(1) => self.last,
            0 => self.base.wrapping_add(draw.wrapping_mul(self.step)),
            1 => self.last.wrapping_add(draw.wrapping_mul(self.step)),
            _ => Rng::with_seed(draw as u64).i64(..).into(),
        };
        if self.happens(2) { self.random.i128(..) } else { self.last }
    }

    fn float(&mut self) -> f64 {
        let odd =
            [-0.0, 0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN, f64::from_bits(u64::MAX - 5), 1e-310];
        let form = self.form;
        match form {
            _ if self.happens(2) => odd[self.random.usize(..odd.len())],
            0..4 => self.number() as f64 / [1.0, 100.0, 1e7, 100.0][self.form],
            _ => f64::from_bits(self.number() as u64),
        }
    }

    fn bytes(&mut self) -> &'static [u8] {
        let mut random = Rng::with_seed(self.number() as u64);
        &TEXT[[0, 0, 0, 0, 1, 2][self.form] * PART + random.usize(..PART)..][..random.usize(..=self.longest)]
    }

    fn value(&mut self, data_type: &DataType, nullable: bool) -> Value<'static> {
        match data_type {
            _ if nullable && self.happens(0) => Value::Null,
            DataType::Boolean => Value::Bool(self.number() & 1 == 1),
            DataType::Int8 => Value::I8(self.number() as i8),
            DataType::Int16 => Value::I16(self.number() as i16),
            DataType::Int32 | DataType::Date => Value::I32(self.number() as i32),
            DataType::Int64 | DataType::Timestamp => Value::I64(self.number() as i64),
            DataType::Float32 if self.form == 4 => Value::F32(f32::from_bits(self.number() as u32)),
            DataType::Float32 => Value::F32(self.float() as f32),
            DataType::Float64 => Value::F64(self.float()),
            DataType::Decimal(digits, _) => Value::Decimal(self.number() % 10_i128.pow((*digits).into())),
            DataType::String | DataType::Binary => Value::Bytes(self.bytes()),
            DataType::Variant => Value::Variant(Variant { value: self.bytes(), metadata: self.bytes() }),
            DataType::CalendarInterval => {
                let number = self.number();
                Value::Interval(Interval { months: number as i32 % 12, days: number as i32, micros: number as i64 })
            }
            DataType::Array { element, nullable } => {
                Value::Array((0..self.number() & 3).map(|_| self.children[0].value(element, *nullable)).collect())
            }
            DataType::Map { key, value, nullable } => Value::Map(
                (0..self.number().rem_euclid(3))
                    .map(|_| (self.children[0].value(key, false), self.children[1].value(value, *nullable)))
                    .collect(),
            ),
            DataType::Struct(schema) => Value::Struct(row(&mut self.children, schema)),
            _ => Value::Null,
        }
    }
}

fn row(patterns: &mut [Pattern], schema: &Schema) -> Vec<Value<'static>> {
    let fields = patterns.iter_mut().zip(schema.fields());
    fields.map(|(pattern, field)| pattern.value(field.data_type(), field.is_nullable())).collect()
}

/// A value as the model holds it. Floats are their bits.
#[derive(Debug, Clone, PartialEq)]
pub enum Cell {
    Null,
    Int(i128),
    F32(u32),
    F64(u64),
    Bytes(Vec<u8>),
    Nested(Vec<Cell>),
}

impl Cell {
    fn of(value: &Value<'_>) -> Self {
        let all = |values: &[&Value<'_>]| Self::Nested(values.iter().copied().map(Self::of).collect());
        match value {
            Value::Null => Self::Null,
            &Value::Bool(value) => Self::Int(value.into()),
            &Value::I8(value) => Self::Int(value.into()),
            &Value::I16(value) => Self::Int(value.into()),
            &Value::I32(value) => Self::Int(value.into()),
            &Value::I64(value) => Self::Int(value.into()),
            &Value::Decimal(value) => Self::Int(value),
            Value::F32(value) => Self::F32(value.to_bits()),
            Value::F64(value) => Self::F64(value.to_bits()),
            Value::Str(text) => Self::Bytes(text.as_bytes().to_vec()),
            Value::Bytes(bytes) => Self::Bytes(bytes.to_vec()),
            Value::Interval(span) => all(&[&Value::I32(span.months), &Value::I32(span.days), &Value::I64(span.micros)]),
            Value::Variant(variant) => all(&[&Value::Bytes(variant.value), &Value::Bytes(variant.metadata)]),
            Value::Array(values) | Value::Struct(values) => Self::Nested(values.iter().map(Self::of).collect()),
            Value::Map(pairs) => Self::Nested(pairs.iter().map(|(key, value)| all(&[key, value])).collect()),
            _ => unreachable!("{value:?} is never made"),
        }
    }

    pub fn at(column: &Column, row: usize) -> Self {
        if column.is_null(row) {
            return Self::Null;
        }
        macro_rules! as_int {
            ($($type:ty),*) => {$(if let Ok(values) = column.values::<$type>() {
                return Self::Int(values[row].into());
            })*};
        }
        as_int!(i64, i32, i16, i8, bool, i128);
        let children = column.children();
        match (column.values::<f32>(), column.values::<f64>(), column.bytes(row), column.elements(row)) {
            (Ok(values), ..) => Self::F32(values[row].to_bits()),
            (_, Ok(values), ..) => Self::F64(values[row].to_bits()),
            (_, _, Ok(bytes), _) => Self::Bytes(bytes.unwrap().to_vec()),
            (.., Ok(rows)) => Self::Nested(rows.unwrap().map(|row| Self::at(&children[0], row)).collect()),
            _ => Self::Nested(children.iter().map(|child| Self::at(child, row)).collect()),
        }
    }

    /// Spark's order, or `None` if either is null.
    fn compare(&self, other: &Self) -> Option<Ordering> {
        let floats = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
        match (self, other) {
            (Self::Int(a), Self::Int(b)) => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            (&Self::F32(a), &Self::F32(b)) => Some(floats(f32::from_bits(a).into(), f32::from_bits(b).into())),
            (&Self::F64(a), &Self::F64(b)) => Some(floats(f64::from_bits(a), f64::from_bits(b))),
            _ => None,
        }
    }

    fn literal(&self, data_type: &DataType) -> Literal {
        match (self, data_type) {
            (&Self::Int(value), DataType::Boolean) => (value != 0).into(),
            (&Self::Int(value), &DataType::Decimal(_, scale)) => Literal::decimal(value, scale as i8),
            (&Self::Int(value), _) => value.into(),
            (&Self::F32(bits), _) => f32::from_bits(bits).into(),
            (&Self::F64(bits), _) => f64::from_bits(bits).into(),
            (Self::Bytes(bytes), _) => bytes.clone().into(),
            _ => None::<i32>.into(),
        }
    }
}

pub struct Table {
    pub schema: Schema,
    pub rows: Vec<Vec<Value<'static>>>,
    cells: Vec<Vec<Cell>>,
}

/// For each row, whether a filter is true, false or unknown.
type Truth = Vec<Option<bool>>;

impl Table {
    pub fn new(choices: &mut Choices<'_>, row_counts: &[usize]) -> Self {
        let (schema, count) = (schema(choices, 5, 2), choices.among(row_counts));
        let mut patterns: Vec<_> =
            schema.fields().iter().map(|field| Pattern::new(choices, field.data_type())).collect();
        let rows: Vec<_> = (0..count).map(|_| row(&mut patterns, &schema)).collect();
        Self { cells: rows.iter().map(|row| row.iter().map(Cell::of).collect()).collect(), schema, rows }
    }

    /// A value of the column, or one next to it.
    fn constant(&self, choices: &mut Choices<'_>, column: usize) -> Cell {
        let is_boolean = *self.schema.fields()[column].data_type() == DataType::Boolean;
        match (self.cells[choices.below(self.cells.len())][column].clone(), choices.below(3)) {
            (Cell::Int(value), 0) if !is_boolean => Cell::Int(value + choices.among(&[-1, 1, 1 << 64])),
            (Cell::F32(bits), 0) => Cell::F32(bits ^ choices.among(&[1, 1 << 31, bits])),
            (Cell::F64(bits), 0) => Cell::F64(bits ^ choices.among(&[1, 1 << 63, bits])),
            (Cell::Bytes(bytes), 0) => Cell::Bytes(bytes[..choices.below(bytes.len() + 1)].to_vec()),
            (cell, _) => cell,
        }
    }

    pub fn filter(&self, choices: &mut Choices<'_>, depth: u8) -> (Filter, Truth) {
        let form = choices.below(if depth == 0 { 1 } else { 5 });
        if form < 2 {
            return self.leaf(choices);
        }
        let (left, truth) = self.filter(choices, depth - 1);
        if form == 2 {
            return (!left, truth.into_iter().map(|truth| truth.map(|truth| !truth)).collect());
        }
        let ((right, other), is_or) = (self.filter(choices, depth - 1), form == 3);
        let truth = truth.into_iter().zip(other).map(|(left, right)| join(is_or, left, right)).collect();
        (if is_or { left.or(right) } else { left.and(right) }, truth)
    }

    fn leaf(&self, choices: &mut Choices<'_>) -> (Filter, Truth) {
        let index = choices.below(self.schema.fields().len());
        let (column, data_type) = (col(index), self.schema.fields()[index].data_type());
        let each = |test: &dyn Fn(&Cell) -> Option<bool>| self.cells.iter().map(|row| test(&row[index])).collect();
        let constant = self.constant(choices, index);
        let (literal, ordered) =
            (constant.literal(data_type), |test: fn(Ordering) -> bool| each(&|cell| cell.compare(&constant).map(test)));
        let is_ordered = self.cells.iter().any(|row| row[index].compare(&row[index]).is_some());
        match (choices.below(if is_ordered { 10 } else { 2 }), &constant) {
            (0, _) => (column.is_null(), each(&|cell| Some(*cell == Cell::Null))),
            (1, _) => (column.is_not_null(), each(&|cell| Some(*cell != Cell::Null))),
            (2, _) => (column.lt(literal), ordered(Ordering::is_lt)),
            (3, _) => (column.le(literal), ordered(Ordering::is_le)),
            (4, _) => (column.gt(literal), ordered(Ordering::is_gt)),
            (5, _) => (column.ge(literal), ordered(Ordering::is_ge)),
            (6, _) => (column.ne(literal), ordered(Ordering::is_ne)),
            (7, Cell::Bytes(prefix)) => {
                let test =
                    |cell: &Cell| if let Cell::Bytes(bytes) = cell { Some(bytes.starts_with(prefix)) } else { None };
                (column.starts_with(prefix), each(&test))
            }
            _ => {
                let list: Vec<_> = (0..choices.among(&[1, 1, 3, 40])).map(|_| self.constant(choices, index)).collect();
                let test = |cell: &Cell| {
                    let equals = list.iter().map(|constant| cell.compare(constant).map(Ordering::is_eq));
                    equals.reduce(|left, right| join(true, left, right)).expect("the list is not empty")
                };
                (column.is_in(list.iter().map(|constant| constant.literal(data_type))), each(&test))
            }
        }
    }

    /// Checks a block's rows, and a few scans of it from any row on.
    pub fn check(&self, choices: &mut Choices<'_>, blocks: &Blocks<'_, Rows>, id: &BlockId) {
        assert!(read_rows(blocks, id) == self.cells, "the rows differ: {}", self.schema);
        for _ in 0..4 {
            let (filter, truth) = self.filter(choices, 3);
            let columns: Vec<_> = (0..choices.below(4)).map(|_| choices.below(self.schema.fields().len())).collect();
            let first = if choices.below(3) == 0 { choices.below(self.rows.len() + 1) } else { 0 };
            let passing = self.cells.iter().zip(truth).skip(first).filter(|(_, truth)| *truth == Some(true));
            let expected: Vec<Vec<_>> =
                passing.map(|(row, _)| columns.iter().map(|&column| row[column].clone()).collect()).collect();
            let found = scan(blocks, id, first, &columns, &filter);
            assert!(found == expected, "{} rows, not {}: {} {filter:?}", found.len(), expected.len(), self.schema);
        }
    }
}

/// SQL's `OR` or `AND`.
fn join(is_or: bool, left: Option<bool>, right: Option<bool>) -> Option<bool> {
    if left == Some(is_or) || right == Some(is_or) { Some(is_or) } else { left.and(right) }
}

fn read_rows(blocks: &Blocks<'_, Rows>, id: &BlockId) -> Vec<Vec<Cell>> {
    let (reader, mut rows) = (blocks.get(id).unwrap().unwrap(), Vec::new());
    reader.for_each(|row| rows.push(row.to_values().iter().map(Cell::of).collect())).unwrap();
    rows
}

fn scan(blocks: &Blocks<'_, Rows>, id: &BlockId, first: usize, columns: &[usize], filter: &Filter) -> Vec<Vec<Cell>> {
    let (mut reader, mut rows) = (blocks.get(id).unwrap().unwrap(), Vec::new());
    reader.seek(first as u64);
    let mut scan = reader.scan(columns.iter().copied(), filter).unwrap();
    while let Some(batch) = scan.next_batch().unwrap() {
        rows.extend((0..batch.len()).map(|row| batch.columns().iter().map(|column| Cell::at(column, row)).collect()));
    }
    rows
}

fn store(memory: usize) -> BlockManager {
    let builder = BlockManager::builder().memory(memory).disk(std::env::temp_dir(), u64::MAX);
    builder.disk_compression(Compression::Columns).build().unwrap()
}

/// Every level gives the model's rows and answers. Returns whether the table was packed by column.
pub fn run_scans(input: &[u8], row_counts: &[usize]) -> bool {
    let choices = &mut Choices::new(input);
    let (table, store, id) =
        (Table::new(choices, row_counts), store(choices.among(&[8 << 20, 1 << 30])), BlockId::rdd(0, 0));
    let blocks = store.blocks(Rows::new(&table.schema)).layout(choices.among(&[Layout::Compact, Layout::Spark]));
    let mut exported = Vec::new();
    let packed = choices.among(&[StorageLevel::MEMORY_AND_DISK_SER, StorageLevel::DISK_ONLY]);
    for level in [StorageLevel::OFF_HEAP_ONLY, packed] {
        let Ok(_) = blocks.put(id.clone(), level, Origin::Irreplaceable, table.rows.iter().map(Vec::as_slice)) else {
            continue;
        };
        table.check(choices, &blocks, &id);
        exported.clear();
        assert!(blocks.export(&id, &mut exported).unwrap() && store.remove(&id));
    }
    let blocks = blocks.layout(choices.among(&[Layout::Compact, Layout::Spark]));
    let _ = blocks.import(id.clone(), packed, Origin::Irreplaceable, &exported[..]).unwrap();
    assert!(read_rows(&blocks, &id) == table.cells, "the imported rows differ: {}", table.schema);
    sections(&exported).get(2).is_some_and(|head| head[0] == GROUP)
}

/// The first byte of the head of a chunk that is a group.
const GROUP: u8 = 3;
const START: usize = 12;

/// The heads and bodies of an export, without their checksums. This follows `docs/formats.md`.
fn sections(exported: &[u8]) -> Vec<Vec<u8>> {
    let (mut sections, mut rest): (Vec<Vec<u8>>, _) = (Vec::new(), &exported[START..]);
    while !rest.is_empty() {
        let stated = |head: &Vec<u8>| u32::from_le_bytes(head[1..5].try_into().unwrap()) as usize;
        let len = if sections.len() % 2 == 0 { 9 } else { stated(sections.last().unwrap()) };
        sections.push(rest[..len].to_vec());
        rest = &rest[len + 8..];
    }
    sections
}

/// An export with a few bytes of its first chunk changed, and its checksums made right again.
pub fn forge(choices: &mut Choices<'_>, exported: &[u8]) -> Vec<u8> {
    let (mut sections, mut forged, mut seed) =
        (sections(exported), exported[..START].to_vec(), u64::from(exported[8]) - 1);
    for _ in 0..choices.among(&[1, 1, 2, 5]) {
        let (chunk, reach) = (&mut sections[3], choices.among(&[64, 256, usize::MAX]));
        let position = choices.below(chunk.len().min(reach));
        let flipped = chunk[position] ^ 1 << choices.below(8);
        let any = choices.below(256) as u8;
        chunk[position] = choices.among(&[flipped, flipped, any, 0, 255]);
    }
    for section in sections {
        seed = twox_hash::XxHash3_64::oneshot_with_seed(seed, &section);
        forged.extend(section.into_iter().chain(seed.to_le_bytes()));
    }
    forged
}

/// A forged export is refused, or is a table like any other. Returns how many of `attempts` were accepted.
pub fn run_forgeries(input: &[u8], attempts: usize) -> usize {
    let choices = &mut Choices::new(input);
    let (table, store, id) = (Table::new(choices, &[256, 300, 300, 2100]), store(256 << 20), BlockId::rdd(0, 0));
    let blocks = store.blocks(Rows::new(&table.schema)).layout(choices.among(&[Layout::Compact, Layout::Spark]));
    let (level, mut exported, empty) = (StorageLevel::MEMORY_ONLY_SER, Vec::new(), store.stats().arena_bytes);
    let _ = blocks.put(id.clone(), level, Origin::Irreplaceable, table.rows.iter().map(Vec::as_slice)).unwrap();
    assert!(blocks.export(&id, &mut exported).unwrap() && store.remove(&id));
    let is_accepted = |_: &usize| {
        let is_accepted =
            blocks.import(id.clone(), level, Origin::Irreplaceable, &forge(choices, &exported)[..]).is_ok();
        if is_accepted {
            let columns: Vec<_> = (0..table.schema.fields().len()).collect();
            assert!(scan(&blocks, &id, 0, &columns, &Filter::all()) == read_rows(&blocks, &id) && store.remove(&id));
        }
        assert_eq!((store.stats().blocks, store.stats().arena_bytes), (0, empty));
        is_accepted
    };
    (0..attempts).filter(is_accepted).count()
}
