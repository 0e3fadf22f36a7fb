//! Whatever the validators accept must read without a fault. The bytes are valid encodings with a
//! few edits, which reach deeper than noise does.
#![no_main]

use arbitrary::{Result, Unstructured};
use offheap::row::{Chunk, ChunkWriter, Row};
use offheap_fuzz::{Typed, edit, read, read_typed};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = run(&mut Unstructured::new(bytes));
});

fn run(input: &mut Unstructured<'_>) -> Result<()> {
    let (schema, mut buffer) = (offheap_fuzz::schema(input)?, vec![0; 1 << 14]);
    let mut writer = ChunkWriter::new(&mut buffer, &schema, offheap_fuzz::layout(input)?).expect("it holds a header");
    let pushed = offheap_fuzz::rows(input, &schema)?.iter().take_while(|row| writer.push(row).is_ok()).count();
    let (chunk, shift) = (writer.finish(), input.int_in_range(0..=7)?);
    assert_eq!(chunk.len(), pushed);
    if let Some(row) = chunk.row(0).filter(|_| input.arbitrary().unwrap_or(false)) {
        let bytes = edit(input, shift, &row.to_unsafe_row().expect("it is small"))?;
        Row::from_unsafe_row(&bytes[shift..], &schema).into_iter().for_each(read);
    } else if let Ok(chunk) = Chunk::validate(&edit(input, shift, chunk.as_bytes())?[shift..], &schema) {
        chunk.rows().for_each(read);
        chunk.records::<Typed>().iter().flat_map(|records| records.iter()).for_each(read_typed);
    }
    Ok(())
}
