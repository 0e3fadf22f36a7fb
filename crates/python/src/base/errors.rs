//! The package's exceptions, and which of them each error of the store becomes.

use std::fmt::Display;

use offheap::Error;
use pyo3::exceptions::PyValueError;
use pyo3::{PyErr, import_exception};

import_exception!(offheap._errors, ClosedError);
import_exception!(offheap._errors, NoRoomError);
import_exception!(offheap._errors, ProducerError);
import_exception!(offheap._errors, SchemaError);
import_exception!(offheap._errors, StorageError);

pub(crate) fn raised(error: Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Level { level, .. } if level.replication() == 1 => PyValueError::new_err(format!(
            "level {level} needs a store that has a `disk`; MEMORY_ONLY_SER and OFF_HEAP_ONLY do not"
        )),
        Error::Setting { .. } | Error::Level { .. } => PyValueError::new_err(message),
        Error::OutOfMemory { .. } => {
            NoRoomError::new_err(format!("{message}; raise `memory`, unpersist a table, or use a level with disk"))
        }
        Error::DiskQuota { .. } => NoRoomError::new_err(format!("{message}; raise `disk_quota`, or unpersist a table")),
        Error::ItemTooLarge { .. } => NoRoomError::new_err(format!("{message}; raise `memory`")),
        Error::FolderInUse { .. } => StorageError::new_err(format!("{message}; if it is in this process, close it")),
        Error::Row(_) => SchemaError::new_err(message),
        Error::Closed | Error::Superseded { .. } => ClosedError::new_err(message),
        _ => StorageError::new_err(message),
    }
}

pub(crate) fn in_column(name: &str, problem: impl Display) -> PyErr {
    SchemaError::new_err(format!("column {name:?}: {problem}"))
}

pub(crate) fn in_schema(problem: impl Display) -> PyErr {
    SchemaError::new_err(problem.to_string())
}
