//! Between plain columns and the two forms that tables have in chunks: rows and Arrow arrays.

mod datum;
#[cfg(feature = "arrow")]
mod from_arrow;
mod from_rows;
#[cfg(feature = "arrow")]
mod to_arrow;
mod to_rows;
mod to_spark_rows;

#[cfg(feature = "arrow")]
pub(crate) use from_arrow::{append_array, arrow_domain, arrow_shape};
pub(crate) use from_rows::{append_field, row_domain, row_shape};
#[cfg(feature = "arrow")]
pub(crate) use to_arrow::{padded_len, to_array};
pub(crate) use to_rows::{append_rows, fixed_len, payloads_len, rows_len};
