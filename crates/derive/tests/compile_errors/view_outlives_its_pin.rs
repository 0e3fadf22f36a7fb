use offheap::arena::Arena;
use offheap::codec::{Bytes, Records};
use offheap::row::{ChunkWriter, Layout, Schema};
use offheap::{Pinned, Reader};

fn after_the_pin_is_dropped(chunk: Pinned<Records<(String,)>>) -> usize {
    let (name,) = chunk.get(0).unwrap();
    drop(chunk);
    name.len()
}

fn out_of_a_scan(reader: Reader<'static, Bytes>) {
    let mut kept = Vec::new();
    reader.for_each(|bytes| kept.push(bytes)).unwrap();
}

fn on_a_thread_without_its_pin(chunk: Pinned<Bytes>) {
    let bytes = chunk.get(0).unwrap();
    std::thread::spawn(move || bytes.len());
}

fn while_its_buffer_is_shortened(arena: Arena, schema: Schema) -> usize {
    let mut buffer = arena.allocate(100).unwrap();
    let chunk = ChunkWriter::new(&mut buffer, &schema, Layout::Compact).unwrap().finish();
    buffer.truncate(0);
    chunk.len()
}

fn main() {}
