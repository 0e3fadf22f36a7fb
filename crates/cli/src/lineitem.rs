//! The default input: TPC-H's lineitem table, generated afresh for each computation.

use anyhow::Result;
use offheap::Record;
use offheap::row::{ChunkWriter, Layout, RowBuf, RowError, Schema, Value};
use serde::{Deserialize, Serialize};

use crate::args::LevelsArgs;
use crate::input;
use crate::tpch::{self, LineItem};

const ROWS_AT_SCALE_1: f64 = 6e6;
const BYTES_A_ROW: f64 = 140.0;

#[derive(Serialize, Deserialize)]
pub struct Lineitem {
    pub scale: f64,
    pub partitions: u32,
    columns: Vec<String>,
    sample: Option<u64>,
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
        let share = |rows: u64| {
            rows / u64::from(self.partitions) + u64::from(u64::from(partition) < rows % u64::from(self.partitions))
        };
        tpch::line_items(self.scale, partition, self.partitions)
            .take(self.sample.map_or(usize::MAX, |rows| share(rows) as usize))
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
