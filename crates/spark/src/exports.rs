//! The functions that the JVM calls. `Native.java` says what each does.
#![allow(unsafe_code)]

use std::sync::Mutex;

use bytemuck::{cast_slice, cast_slice_mut};
use jni::errors::ThrowRuntimeExAndDefault;
use jni::objects::{
    JByteArray, JClass, JIntArray, JLongArray, JObject, JObjectArray, JPrimitiveArray, JString, TypeArray,
};
use jni::{Env, EnvUnowned};
use offheap::internals::{self, PackScan, Run};
use offheap::row::Schema;

use crate::blocks::{Block, BlockReader, Store};
use crate::cursor::Cursor;
use crate::error::{Error, Result};
use crate::handles::{self, lock};
use crate::runs::{self, SuppliedRuns};
use crate::{columns, filter};

/// Each body returns a `Result`. Its error, or its panic, is thrown as a `RuntimeException`.
macro_rules! export {
    ($lifetime:lifetime $(fn $name:ident($env:ident $(, $argument:ident: $kind:ty)*) -> $output:ty $body:block)*) => {$(
        // SAFETY: the name is in this class's own JNI namespace, and the types are those that it declares.
        #[allow(non_snake_case)]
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

fn unsigned(number: impl TryInto<usize>, name: &'static str) -> Result<usize> {
    number.try_into().map_err(|_| Error::Range(name))
}

fn elements<T: TypeArray + Default>(env: &Env<'_>, array: &JPrimitiveArray<'_, T>) -> Result<Vec<T>> {
    let mut elements = vec![T::default(); array.len(env)?];
    array.get_region(env, 0, &mut elements)?;
    Ok(elements)
}

fn long_array<'a>(env: &mut Env<'a>, longs: &[i64]) -> Result<JLongArray<'a>> {
    let array = JLongArray::new(env, longs.len())?;
    array.set_region(env, 0, longs)?;
    Ok(array)
}

fn with_cursor<T>(cursor: i64, work: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    work(&mut lock(&*handles::get::<Mutex<Cursor>>(cursor)?))
}

fn take_reader(reader: i64) -> Result<BlockReader> {
    handles::take::<Mutex<BlockReader>>(reader)?.into_inner().map_err(|_| Error::Handle(reader))
}

export! {
    'a
    fn store(env, budget: i64, directory: JString<'a>, quota: i64, compression: JString<'a>, encrypts: bool) -> i64 {
        let (budget, quota) = (unsigned(budget, "the budget")?, unsigned(quota, "the quota")? as u64);
        let (directory, compression) = (directory.try_to_string(env)?, compression.try_to_string(env)?);
        Store::open(budget, &directory, quota, &compression, encrypts).map(handles::open)
    }

    fn usage(env, store: i64) -> JLongArray<'a> {
        long_array(env, cast_slice(&handles::get::<Store>(store)?.usage()))
    }

    fn usageOf(env, store: i64, rdds: JIntArray<'a>) -> JLongArray<'a> {
        let tables = handles::get::<Store>(store)?.usage_of(&elements(env, &rdds)?);
        long_array(env, cast_slice(&tables))
    }

    fn forget(_env, store: i64, rdd: i32) -> () {
        handles::get::<Store>(store).map(|store| store.forget(rdd))
    }

    fn nextDropped(_env, store: i64) -> i64 {
        Ok(handles::get::<Store>(store)?.next_dropped().map_or(-1, i64::from))
    }

    fn schema(env, ddl: JString<'a>) -> i64 {
        Ok(handles::open(ddl.try_to_string(env)?.parse::<Schema>()?))
    }

    fn run(env, schema: i64, bytes: JByteArray<'a>, length: i32, is_columns: bool) -> i64 {
        let (schema, length) = (handles::get::<Schema>(schema)?, unsigned(length, "the length")?);
        if length > bytes.len(env)? {
            return Err(Error::Range("the length"));
        }
        let mut copy = vec![0; length];
        bytes.get_region(env, 0, cast_slice_mut(&mut copy))?;
        if is_columns { columns::read(&schema, &copy) } else { runs::of_unsafe_rows(&schema, &copy) }.map(handles::open)
    }

    fn rows(_env, run: i64) -> i64 {
        Ok(handles::get::<Run>(run)?.rows() as i64)
    }

    fn bytes(_env, run: i64) -> i64 {
        Ok(handles::get::<Run>(run)?.bytes() as i64)
    }

    fn hasRowLongerThan(_env, run: i64, bytes: i64) -> bool {
        Ok(handles::get::<Run>(run)?.has_row_longer_than(unsigned(bytes, "the length")?))
    }

    fn pack(env, runs: JObject<'a>) -> JObjectArray<'a, JByteArray<'a>> {
        let packs = internals::pack(&SuppliedRuns::new(env, &runs)?.collect::<Result<Vec<_>>>()?)?;
        let arrays = JObjectArray::<JByteArray<'_>>::new(env, packs.len(), JByteArray::default())?;
        for (index, pack) in packs.iter().enumerate() {
            let pack = env.byte_array_from_slice(pack)?;
            arrays.set_element(env, index, &pack)?;
            env.delete_local_ref(pack);
        }
        Ok(arrays)
    }

    fn unpack(env, schema: i64, pack: JByteArray<'a>) -> JLongArray<'a> {
        let runs = PackScan::unpack(&*handles::get::<Schema>(schema)?, env.convert_byte_array(&pack)?)?;
        long_array(env, &runs.into_iter().map(handles::open).collect::<Vec<_>>())
    }

    fn block(_env, store: i64, rdd: i32, number: i32, uses_disk: bool) -> i64 {
        handles::get::<Store>(store)?.block(rdd, number, uses_disk).map(handles::open)
    }

    fn fill(env, block: i64, schema: i64, runs: JObject<'a>) -> i64 {
        let reader = handles::get::<Block>(block)?.fill(&*handles::get(schema)?, SuppliedRuns::new(env, &runs)?)?;
        Ok(handles::open(Mutex::new(reader)))
    }

    fn isStored(_env, block: i64) -> bool {
        Ok(handles::get::<Block>(block)?.is_stored())
    }

    fn reader(_env, block: i64, schema: i64) -> i64 {
        Ok(handles::open(Mutex::new(handles::get::<Block>(block)?.reader(&*handles::get(schema)?)?)))
    }

    fn nextPack(env, reader: i64) -> JByteArray<'a> {
        let pack = internals::next_pack(&mut lock(&*handles::get::<Mutex<BlockReader>>(reader)?))?;
        Ok(pack.map(|pack| env.byte_array_from_slice(&pack)).transpose()?.unwrap_or_default())
    }

    fn cursor(env, schema: i64, columns: JIntArray<'a>, filter: JByteArray<'a>, as_columns: bool) -> i64 {
        let columns = elements(env, &columns)?.into_iter().map(|column| unsigned(column, "a column"));
        let (columns, filter) = (columns.collect::<Result<_>>()?, filter::read(&env.convert_byte_array(&filter)?)?);
        Ok(handles::open(Mutex::new(Cursor::new(&*handles::get(schema)?, columns, filter, as_columns)?)))
    }

    fn startBlock(_env, cursor: i64, block: i64, checks_first: bool) -> () {
        with_cursor(cursor, |cursor| cursor.start_block(&*handles::get(block)?, checks_first))
    }

    fn startReader(_env, cursor: i64, reader: i64) -> () {
        with_cursor(cursor, |cursor| cursor.start_reader(take_reader(reader)?))
    }

    fn startPack(env, cursor: i64, pack: JByteArray<'a>) -> () {
        with_cursor(cursor, |cursor| Ok(cursor.packs().start_pack(env.convert_byte_array(&pack)?)?))
    }

    fn startRun(_env, cursor: i64, run: i64) -> () {
        with_cursor(cursor, |cursor| Ok(cursor.packs().start_run(handles::take(run)?)?))
    }

    fn next(env, cursor: i64, into: JByteArray<'a>) -> JByteArray<'a> {
        with_cursor(cursor, |cursor| {
            let Some(bytes) = cursor.next()? else { return Ok(JByteArray::default()) };
            let into = if into.len(env)? < bytes.len() { JByteArray::new(env, bytes.len() + bytes.len() / 8)? } else { into };
            into.set_region(env, 0, cast_slice(bytes))?;
            Ok(into)
        })
    }

    fn rewind(_env, cursor: i64) -> bool {
        with_cursor(cursor, |cursor| Ok(cursor.rewind()))
    }

    fn hasDiverged(_env, cursor: i64, has_ended: bool) -> bool {
        with_cursor(cursor, |cursor| Ok(cursor.has_diverged(has_ended)))
    }

    fn close(_env, handle: i64) -> () {
        handles::close(handle);
        Ok(())
    }
}
