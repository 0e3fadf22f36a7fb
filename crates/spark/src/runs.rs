//! A partition's rows as they come from Java, a run at a time.

use jni::objects::JObject;
use jni::refs::Global;
use jni::{Env, JavaVM, jni_sig, jni_str};
use offheap::internals::Run;
use offheap::row::Schema;

use crate::error::{Error, Result};
use crate::handles;
use crate::input::Input;

/// `bytes` are UnsafeRows, each after its length.
pub(crate) fn of_unsafe_rows(schema: &Schema, bytes: &[u8]) -> Result<Run> {
    let (mut input, mut rows) = (Input(bytes), Vec::new());
    while !input.0.is_empty() {
        rows.push(input.sized()?);
    }
    Ok(Run::of_unsafe_rows(schema, rows.into_iter(), bytes.len())?)
}

/// The runs of a `LongSupplier`, which gives the handle of each, 0 at the end, and -1 if it has failed.
///
/// The store pulls them, and Java does not push them, so that a partition which finds no room can go on from where it
/// was. It is called only during a call from Java, on that call's thread.
pub(crate) struct SuppliedRuns {
    machine: JavaVM,
    supplier: Global<JObject<'static>>,
}

impl SuppliedRuns {
    pub(crate) fn new(env: &Env<'_>, supplier: &JObject<'_>) -> Result<Self> {
        Ok(Self { machine: env.get_java_vm()?, supplier: env.new_global_ref(supplier)? })
    }
}

impl Iterator for SuppliedRuns {
    type Item = Result<Run>;

    fn next(&mut self) -> Option<Result<Run>> {
        let ask = |env: &mut Env<'_>| {
            Ok(env.call_method(&self.supplier, jni_str!("getAsLong"), jni_sig!("()J"), &[])?.j()?)
        };
        match self.machine.attach_current_thread(ask) {
            Ok(0) => None,
            Ok(-1) => Some(Err(Error::NoRows)),
            handle => Some(handle.and_then(handles::take)),
        }
    }
}
