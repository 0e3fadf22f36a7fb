//! One charged copy of each run-time schema that blocks hold. A host may well build an equal schema
//! for every partition, and each block would otherwise keep its own alive.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use crate::arena::{Loan, Shortfall};
use crate::row::Schema;
use crate::sync::Lock;

#[derive(Clone, Default)]
pub(crate) struct Schemas(Arc<Lock<HashMap<Schema, Weak<SharedSchema>>>>);

pub(crate) struct SharedSchema {
    pub(crate) schema: Schema,
    table: Schemas,
    _charge: Loan,
}

impl Schemas {
    /// `pay` is asked for the schema's bytes unless an equal one is already held.
    pub(crate) fn share(
        &self,
        schema: &Schema,
        pay: impl FnOnce(usize) -> Result<Loan, Shortfall>,
    ) -> Result<Arc<SharedSchema>, Shortfall> {
        if let Some(shared) = self.0.lock().get(schema).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        let shared =
            Arc::new(SharedSchema { schema: schema.clone(), table: self.clone(), _charge: pay(schema.heap_bytes())? });
        self.0.lock().insert(schema.clone(), Arc::downgrade(&shared));
        Ok(shared)
    }
}

impl Drop for SharedSchema {
    fn drop(&mut self) {
        let mut table = self.table.0.lock();
        if table.get(&self.schema).is_some_and(|current| current.strong_count() == 0) {
            table.remove(&self.schema);
        }
    }
}
