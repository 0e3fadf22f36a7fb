//! One charged copy of each run-time schema that blocks hold. A host may well build an equal schema
//! for every partition, and each block would otherwise keep its own alive.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use crate::arena::Loan;
use crate::row::Schema;

use super::Error;

#[derive(Clone, Default)]
pub(super) struct Schemas(Arc<Mutex<HashMap<Schema, Weak<SharedSchema>>>>);

pub(super) struct SharedSchema {
    pub(super) schema: Schema,
    table: Schemas,
    _charge: Loan,
}

impl Schemas {
    /// `pay` is asked for the schema's bytes unless an equal one is already held.
    pub(super) fn share(
        &self,
        schema: &Schema,
        pay: impl FnOnce(usize) -> Result<Loan, Error>,
    ) -> Result<Arc<SharedSchema>, Error> {
        if let Some(shared) = self.lock().get(schema).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        let shared =
            Arc::new(SharedSchema { schema: schema.clone(), table: self.clone(), _charge: pay(schema.heap_bytes())? });
        self.lock().insert(schema.clone(), Arc::downgrade(&shared));
        Ok(shared)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Schema, Weak<SharedSchema>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for SharedSchema {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        if table.get(&self.schema).is_some_and(|current| current.strong_count() == 0) {
            table.remove(&self.schema);
        }
    }
}
