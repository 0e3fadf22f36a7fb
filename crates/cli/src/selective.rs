//! The selective scan that `levels` times beside the scan of every value.

use anyhow::{Context, Result};
use offheap::codec::Rows;
use offheap::column::Filter;
use offheap::row::{RowBuf, Schema};
use offheap::{BlockId, BlockManager, StorageLevel};
use serde::{Deserialize, Serialize};

use crate::args::LevelsArgs;
use crate::condition;

const Q6: &str = "l_shipdate >= '1994-01-01' AND l_shipdate < '1995-01-01' \
                  AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24";

#[derive(Serialize, Deserialize)]
pub struct Selective {
    /// It gives every column if none is named.
    columns: Vec<String>,
    condition: String,
}

impl Selective {
    pub fn of(args: &LevelsArgs) -> Option<Self> {
        let q6 = || Self { columns: ["l_extendedprice", "l_discount"].map(String::from).into(), condition: Q6.into() };
        match args.condition.clone() {
            Some(condition) => Some(Self { columns: args.columns.clone(), condition }),
            None => (args.file.is_none() && args.columns.is_empty()).then(q6),
        }
    }

    /// The columns to cache: those of `--columns`, and then any others that `--where` tests. None stands for all.
    pub fn cached_columns(args: &LevelsArgs) -> Result<Vec<String>> {
        let tested = args.condition.as_deref().map(condition::columns).transpose().context("--where")?;
        let mut columns = args.columns.clone();
        for name in tested.into_iter().flatten().filter(|_| !args.columns.is_empty()) {
            if !columns.iter().any(|cached| *cached == name || cached.trim() == name) {
                columns.push(name);
            }
        }
        Ok(columns)
    }

    /// The positions of the columns that it gives, and its filter.
    pub fn bind(&self, schema: &Schema) -> Result<(Vec<usize>, Filter)> {
        let names: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
        crate::input::choose_columns(&names, &condition::columns(&self.condition)?)?;
        Ok((crate::input::choose_columns(&names, &self.columns)?, condition::filter(&self.condition, schema)?))
    }

    /// Scans a block of no rows, which finds a constant of the wrong type before anything is measured.
    pub fn check(&self, store: &BlockManager, schema: &Schema) -> Result<()> {
        let ((columns, filter), blocks) = (self.bind(schema)?, store.blocks(Rows::new(schema)));
        let nothing = blocks.get_or_compute(BlockId::rdd(0, 0), StorageLevel::NONE, Vec::<RowBuf>::new)?;
        Ok(nothing.scan(columns, &filter).map(drop)?)
    }

    pub fn describe(&self) -> String {
        match (self.condition.as_str(), self.columns.as_slice()) {
            (Q6, [_, _]) => "TPC-H Q6".to_owned(),
            (condition, []) => format!("all columns where {condition}"),
            (condition, columns) => format!("{} where {condition}", columns.join(", ")),
        }
    }
}
