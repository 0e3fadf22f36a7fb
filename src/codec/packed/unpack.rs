//! A piece of a group as a plain chunk again.

use crate::column::convert::{append_rows, rows_len};
use crate::column::cursor::{Decoded, require};
use crate::column::encoding::Decoder;
use crate::row::RowError;
use crate::row::table::{self, ChunkBuilder, ChunkCursor, HEADER};

use super::head::Head;
use super::page::Page;
use super::table::Table;

/// Writes the chunk of `piece` at the start of `out`, and returns its length. `page` gives a column's page for it.
pub(crate) fn write_piece<'a>(
    table: &Table,
    head: &Head,
    piece: usize,
    page: impl Fn(usize) -> Page<'a>,
    out: &mut [u8],
) -> Result<usize, RowError> {
    let (unit, columns) = head.pages_of(piece);
    let (schema, layout) = match table {
        Table::Rows(schema, layout) => (schema, *layout),
        #[cfg(feature = "arrow")]
        Table::Arrow(schema) => return super::arrays::write_chunk(schema, columns.start, page(columns.start), out),
    };
    let (mut decoder, rows) = (Decoder::default(), 0..head.units[unit]);
    let decode = |column| {
        let mut values = table.shape(column);
        page(column).decode(&mut decoder, &mut values).map(|()| values)
    };
    let columns: Vec<_> = columns.map(decode).collect::<Decoded<_>>()?;
    let len = HEADER + rows_len(&columns, schema, layout, rows.clone());
    require(len <= out.len(), "rows are longer than declared")?;
    let (bytes, mut fill) = (&mut out[..len], ChunkCursor::empty(len));
    append_rows(&columns, schema, layout, rows, &mut ChunkBuilder { bytes, fill: &mut fill });
    fill.seal(bytes, schema.geometry().shape(layout), 0);
    table::set_all_utf8(bytes, head.all_utf8);
    Ok(len)
}
