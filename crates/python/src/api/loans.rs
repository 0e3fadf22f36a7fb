//! The values that Python holds in place, which the store cannot evict.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_buffer::Buffer;
use parking_lot::Mutex;

use crate::base::ffi::{Owner, Value};

pub(super) struct Loans {
    /// For each address, how many hold it; and the bytes at all of them.
    held: Mutex<(HashMap<usize, usize>, usize)>,
    limit: usize,
}

struct Loan {
    owner: Owner,
    loans: Arc<Loans>,
}

impl Loans {
    /// Past half of the budget, values are copied. Otherwise holding many would leave no room to read another.
    pub(super) fn new(budget: usize) -> Self {
        Self { held: Mutex::default(), limit: budget / 2 }
    }

    pub(super) fn lend(self: &Arc<Self>, owner: Owner) -> Value {
        let (bytes, mut held) = ((*owner).as_ref(), self.held.lock());
        let ((holders, total), address) = (&mut *held, bytes.as_ptr().addr());
        if !holders.contains_key(&address) {
            if *total > 0 && *total + bytes.len() > self.limit {
                drop(held);
                // An Arrow buffer is aligned for any NumPy type.
                return Value::new(Box::new(Buffer::from(bytes)));
            }
            *total += bytes.len();
        }
        *holders.entry(address).or_default() += 1;
        Value::new(Box::new(Loan { owner, loans: Arc::clone(self) }))
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        (*self.owner).as_ref()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let (bytes, (holders, total)) = ((*self.owner).as_ref(), &mut *self.loans.held.lock());
        let count = holders.entry(bytes.as_ptr().addr()).or_insert(1);
        *count -= 1;
        if *count == 0 {
            holders.remove(&bytes.as_ptr().addr());
            *total = total.saturating_sub(bytes.len());
        }
    }
}
