//! Rows of any schema come back equal from either layout, and from a copy into the other.
#![no_main]

use arbitrary::{Result, Unstructured};
use offheap::row::{Chunk, ChunkWriter, Layout, Row, RowBuf, Schema};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Unstructured::new(bytes));
});

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let schema = offheap_fuzz::schema(input)?;
    assert_eq!(schema.to_string().parse::<Schema>().as_ref(), Ok(&schema));
    let (first, second, rows) =
        (offheap_fuzz::layout(input)?, offheap_fuzz::layout(input)?, offheap_fuzz::rows(input, &schema)?);
    // A row that does not fit must leave no trace, and stale bytes must not show through.
    let mut buffer = vec![0xaa; input.int_in_range(16..=4096)?];
    let mut writer = ChunkWriter::new(&mut buffer, &schema, first).expect("it holds a header");
    let kept: Vec<_> = rows.into_iter().filter(|row| writer.push(row).is_ok()).collect();
    let chunk = Chunk::validate(writer.finish().as_bytes(), &schema).expect("our own chunks are valid");
    assert_eq!(chunk.rows().map(Row::to_values).collect::<Vec<_>>(), kept);
    for (row, values) in chunk.rows().zip(&kept) {
        let [direct, copied] = [RowBuf::new(&schema, Layout::Spark, values), RowBuf::new(&schema, second, row)]
            .map(|row| row.expect("it is small"));
        let bytes = direct.as_row().to_unsafe_row().expect("it is small");
        assert_eq!(copied.as_row().to_unsafe_row().as_ref(), Ok(&bytes));
        assert_eq!(Row::from_unsafe_row(&bytes, &schema).map(Row::to_values).as_ref(), Ok(values));

        // Setting a field in place gives the row that encoding it afresh would.
        let (mut changed, mut expected) = (copied, values.clone());
        for (column, value) in kept[0].iter().enumerate() {
            if changed.set(column, value.clone()).is_ok() {
                expected[column] = value.clone();
            }
        }
        let fresh = RowBuf::new(&schema, second, expected).expect("it is small");
        assert_eq!(changed.as_row().to_unsafe_row(), fresh.as_row().to_unsafe_row());
    }
    Ok(())
}
