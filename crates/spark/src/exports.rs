//! The functions that the JVM calls. `Native.java` says what each does.
#![allow(unsafe_code)]

use std::sync::Mutex;

use bytemuck::{cast_slice, cast_slice_mut};
use jni::errors::ThrowRuntimeExAndDefault;
use jni::objects::{JByteArray, JClass, JLongArray, JString};
use jni::{Env, EnvUnowned};

use crate::blocks::{Block, BlockReader, BlockWriter, Store};
use crate::encoder::Encoder;
use crate::error::{Error, Result};
use crate::handles::{self, lock};

/// Each body returns a `Result`. Its error, or its panic, is thrown as a `RuntimeException`.
macro_rules! export {
    ($lifetime:lifetime $(fn $name:ident($env:ident $(, $argument:ident: $kind:ty)*) -> $output:ty $body:block)*) => {$(
        // SAFETY: the name is in this class's own JNI namespace, and the types are those that it declares.
        #[unsafe(export_name = concat!("Java_offheap_spark_Native_", stringify!($name)))]
        extern "system" fn $name<$lifetime>(
            mut unowned: EnvUnowned<$lifetime>,
            _: JClass<$lifetime>,
            $($argument: $kind),*
        ) -> $output {
            unowned.with_env(|$env: &mut Env<$lifetime>| -> Result<$output> { $body }).resolve::<ThrowRuntimeExAndDefault>()
        }
    )*};
}

/// Emptied when the block is finished.
type OpenWriter = Mutex<Option<BlockWriter>>;

fn unsigned(number: impl TryInto<usize>, name: &'static str) -> Result<usize> {
    number.try_into().map_err(|_| Error::Range(name))
}

export! {
    'a
    fn store(env, budget: i64, directory: JString<'a>, quota: i64, compression: JString<'a>, encrypts: bool) -> i64 {
        let (budget, quota) = (unsigned(budget, "the budget")?, unsigned(quota, "the quota")? as u64);
        let (directory, compression) = (directory.try_to_string(env)?, compression.try_to_string(env)?);
        Store::open(budget, &directory, quota, &compression, encrypts).map(handles::open)
    }

    fn usage(env, store: i64, into: JLongArray<'a>) -> () {
        let store = handles::get::<Store>(store)?;
        let stats = store.manager.stats();
        let memory = stats.arena_bytes.saturating_sub(store.empty_bytes) as u64;
        let figures = [memory, stats.disk_bytes, stats.blocks as u64, stats.evictions, stats.damaged_reads];
        Ok(into.set_region(env, 0, &figures.map(u64::cast_signed))?)
    }

    fn encoder(env, ddl: JString<'a>) -> i64 {
        Ok(handles::open(Mutex::new(Encoder::new(&ddl.try_to_string(env)?)?)))
    }

    fn encode(env, encoder: i64, rows: JByteArray<'a>, length: i32) -> JByteArray<'a> {
        let encoder = handles::get::<Mutex<Encoder>>(encoder)?;
        let mut encoder = lock(&encoder);
        rows.get_region(env, 0, cast_slice_mut(encoder.input(unsigned(length, "the length")?)))?;
        Ok(env.byte_array_from_slice(encoder.encode()?)?)
    }

    fn writer(_env, store: i64, rdd: i32, uses_disk: bool) -> i64 {
        Ok(handles::open(OpenWriter::new(Some(handles::get::<Store>(store)?.writer(rdd, uses_disk)?))))
    }

    fn append(env, writer: i64, group: JByteArray<'a>) -> () {
        let (open, group) = (handles::get::<OpenWriter>(writer)?, env.convert_byte_array(&group)?);
        lock(&open).as_mut().ok_or(Error::Handle(writer))?.append(&group)
    }

    fn finish(_env, writer: i64) -> i64 {
        let open = lock(&*handles::get::<OpenWriter>(writer)?).take();
        open.ok_or(Error::Handle(writer))?.finish().map(handles::open)
    }

    fn reader(_env, block: i64, checks_first: bool) -> i64 {
        Ok(handles::open(Mutex::new(handles::get::<Block>(block)?.reader(checks_first)?)))
    }

    fn read(env, reader: i64, group: i32, into: JByteArray<'a>, length: i32) -> () {
        let reader = handles::get::<Mutex<BlockReader>>(reader)?;
        let mut reader = lock(&reader);
        let bytes = reader.group(unsigned(group, "the group")?)?.get(..unsigned(length, "the length")?);
        Ok(into.set_region(env, 0, cast_slice(bytes.ok_or(Error::Range("the length"))?))?)
    }

    fn close(_env, handle: i64) -> () {
        handles::close(handle);
        Ok(())
    }
}
