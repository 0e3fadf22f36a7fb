//! The default input: TPC-H's lineitem table, generated afresh for each computation.

use std::sync::LazyLock;

use anyhow::Result;
use offheap::Record;
use offheap::row::{ChunkWriter, Date, Decimal, Layout, RowBuf, RowError, Schema, Value};
use serde::{Deserialize, Serialize};
use tpchgen::distribution::Distributions;
use tpchgen::generators::LineItemGenerator;
use tpchgen::text::TextPool;

use crate::args::LevelsArgs;
use crate::input;

const ROWS_AT_SCALE_1: f64 = 6e6;
const BYTES_A_ROW: f64 = 140.0;

/// Comments are cut from this text. The standard 300 MiB would swamp the memory being measured; a
/// smaller pool gives the same lengths and vocabulary.
static TEXT: LazyLock<TextPool> = LazyLock::new(|| TextPool::new(4 << 20, Distributions::static_default()));

#[derive(Record)]
pub struct LineItem {
    pub l_orderkey: i64,
    pub l_partkey: i64,
    pub l_suppkey: i64,
    pub l_linenumber: i32,
    pub l_quantity: Decimal<15, 2>,
    pub l_extendedprice: Decimal<15, 2>,
    pub l_discount: Decimal<15, 2>,
    pub l_tax: Decimal<15, 2>,
    pub l_returnflag: String,
    pub l_linestatus: String,
    pub l_shipdate: Date,
    pub l_commitdate: Date,
    pub l_receiptdate: Date,
    pub l_shipinstruct: String,
    pub l_shipmode: String,
    pub l_comment: String,
}

#[derive(Serialize, Deserialize)]
pub struct Lineitem {
    pub scale: f64,
    pub partitions: u32,
    columns: Vec<String>,
    sample: Option<u64>,
}

/// Builds the generator's tables, so that the first timed pass does not.
pub fn prepare() {
    LazyLock::force(&TEXT);
}

impl Lineitem {
    pub fn new(args: &LevelsArgs) -> Self {
        let rows = args.sample.map_or(f64::MAX, |rows| rows as f64).min(args.scale * ROWS_AT_SCALE_1);
        let partitions = args.partitions.unwrap_or_else(|| input::default_partitions((rows * BYTES_A_ROW) as u64));
        Self { scale: args.scale, partitions, columns: args.columns.clone(), sample: args.sample }
    }

    pub fn has_all_columns(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn schema(&self) -> Result<Schema> {
        let all = LineItem::schema();
        let chosen =
            input::choose_columns(&all.fields().iter().map(|field| field.name()).collect::<Vec<_>>(), &self.columns)?;
        Ok(Schema::new(chosen.into_iter().map(|index| all.fields()[index].clone()))?)
    }

    /// A sample takes the first rows of each partition, since the generator cannot start at a given row.
    pub fn items(&self, partition: u32) -> impl Iterator<Item = LineItem> + Send + use<> {
        let (part, parts) = (partition.cast_signed() + 1, self.partitions.cast_signed());
        let share = |rows: u64| {
            rows / u64::from(self.partitions) + u64::from(u64::from(partition) < rows % u64::from(self.partitions))
        };
        let generator = LineItemGenerator::new_with_distributions_and_text_pool(
            self.scale,
            part,
            parts,
            Distributions::static_default(),
            &TEXT,
        );
        let money = |cents: i64| Decimal::from_unscaled(cents).expect("TPC-H amounts have 15 digits at most");
        generator.iter().take(self.sample.map_or(usize::MAX, |rows| share(rows) as usize)).map(move |item| LineItem {
            l_orderkey: item.l_orderkey,
            l_partkey: item.l_partkey,
            l_suppkey: item.l_suppkey,
            l_linenumber: item.l_linenumber,
            l_quantity: money(item.l_quantity * 100),
            l_extendedprice: money(item.l_extendedprice.0),
            l_discount: money(item.l_discount.0),
            l_tax: money(item.l_tax.0),
            l_returnflag: item.l_returnflag.to_owned(),
            l_linestatus: item.l_linestatus.to_owned(),
            l_shipdate: Date(item.l_shipdate.to_unix_epoch()),
            l_commitdate: Date(item.l_commitdate.to_unix_epoch()),
            l_receiptdate: Date(item.l_receiptdate.to_unix_epoch()),
            l_shipinstruct: item.l_shipinstruct.to_owned(),
            l_shipmode: item.l_shipmode.to_owned(),
            l_comment: item.l_comment.to_owned(),
        })
    }

    /// A partition cut down to the columns of `chosen`.
    pub fn rows<'a>(
        &self,
        partition: u32,
        chosen: &'a Schema,
    ) -> Result<impl Iterator<Item = Result<RowBuf, RowError>> + use<'a>, RowError> {
        let all = LineItem::schema();
        let columns: Vec<usize> =
            chosen.fields().iter().map(|field| all.index_of(field.name())).collect::<Result<_, _>>()?;
        Ok(self.items(partition).map(move |item| {
            let mut buffer = [0; 256];
            let mut writer = ChunkWriter::new(&mut buffer, &all, Layout::Compact)?;
            writer.push_record(&item)?;
            let row = writer.finish().row(0).expect("it was just written");
            let values: Vec<Value<'_>> =
                columns.iter().map(|&index| row.cell(index).map(Value::from)).collect::<Result<_, _>>()?;
            RowBuf::new(chosen, Layout::Compact, values)
        }))
    }
}
