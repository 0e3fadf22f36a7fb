//! Lineitem as a careful programmer would hold it in plain Rust: the stronger of the two `Vec<struct>` peers.
//!
//! [`LineItem`] has a `String` for each text column, as a struct that mirrors the schema does. Here the four
//! columns with a few possible values are enums and the comment is a `Box<str>`, so a row has one allocation
//! in place of five.

use anyhow::{Result, bail};

use crate::data::{LineItem, Summand};

macro_rules! text_enum {
    ($name:ident { $($variant:ident = $text:literal),* }) => {
        #[derive(Clone, Copy)]
        enum $name {
            $($variant),*
        }

        impl $name {
            fn parse(text: &str) -> Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)*
                    _ => bail!("{text:?} is not a {}", stringify!($name)),
                }
            }
        }

        impl Summand for $name {
            /// The same share as its text has. Each is a constant, so no string is read.
            #[inline(always)]
            fn share(&self) -> u64 {
                match self {
                    $(Self::$variant => $text.share()),*
                }
            }
        }
    };
}

text_enum!(ReturnFlag { Accepted = "A", None = "N", Returned = "R" });
text_enum!(LineStatus { Finished = "F", Open = "O" });
text_enum!(ShipInstruct {
    CollectCod = "COLLECT COD",
    DeliverInPerson = "DELIVER IN PERSON",
    None = "NONE",
    TakeBackReturn = "TAKE BACK RETURN"
});
text_enum!(ShipMode {
    Air = "AIR",
    Fob = "FOB",
    Mail = "MAIL",
    Rail = "RAIL",
    RegularAir = "REG AIR",
    Ship = "SHIP",
    Truck = "TRUCK"
});

/// Its numbers are as wide as the schema's, as on every other side.
#[derive(Clone)]
pub struct CompactLineItem {
    orderkey: i64,
    partkey: i64,
    suppkey: i64,
    linenumber: i32,
    pub quantity: i64,
    pub extendedprice: i64,
    pub discount: i64,
    tax: i64,
    returnflag: ReturnFlag,
    linestatus: LineStatus,
    pub shipdate: i32,
    commitdate: i32,
    receiptdate: i32,
    shipinstruct: ShipInstruct,
    shipmode: ShipMode,
    comment: Box<str>,
}

impl CompactLineItem {
    /// The same rows in the same partitions. The comments are allocated in order, which is the best case for a scan.
    pub fn copy_of(partitions: &[Vec<LineItem>]) -> Result<Vec<Vec<Self>>> {
        let copy = |rows: &Vec<LineItem>| {
            // Collecting results would grow the vector by doubling, and leave freed memory behind.
            let mut compact = Vec::with_capacity(rows.len());
            for row in rows {
                compact.push(Self::new(row)?);
            }
            Ok(compact)
        };
        partitions.iter().map(copy).collect()
    }

    fn new(row: &LineItem) -> Result<Self> {
        Ok(Self {
            orderkey: row.orderkey,
            partkey: row.partkey,
            suppkey: row.suppkey,
            linenumber: row.linenumber,
            quantity: row.quantity,
            extendedprice: row.extendedprice,
            discount: row.discount,
            tax: row.tax,
            returnflag: ReturnFlag::parse(&row.returnflag)?,
            linestatus: LineStatus::parse(&row.linestatus)?,
            shipdate: row.shipdate,
            commitdate: row.commitdate,
            receiptdate: row.receiptdate,
            shipinstruct: ShipInstruct::parse(&row.shipinstruct)?,
            shipmode: ShipMode::parse(&row.shipmode)?,
            comment: row.comment.as_str().into(),
        })
    }

    /// The same as [`Table::sum`](crate::data::Table::sum) of the row that it was made from.
    #[inline(always)]
    pub fn sum(&self) -> u64 {
        let shares = [
            self.orderkey.share(),
            self.partkey.share(),
            self.suppkey.share(),
            self.linenumber.share(),
            self.quantity.share(),
            self.extendedprice.share(),
            self.discount.share(),
            self.tax.share(),
            self.returnflag.share(),
            self.linestatus.share(),
            self.shipdate.share(),
            self.commitdate.share(),
            self.receiptdate.share(),
            self.shipinstruct.share(),
            self.shipmode.share(),
            self.comment.share(),
        ];
        shares.into_iter().fold(0, u64::wrapping_add)
    }
}
