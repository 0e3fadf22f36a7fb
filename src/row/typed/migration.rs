//! Reading rows that were written before their struct changed. Fields and variants are matched by name.
#![cfg_attr(not(feature = "store"), allow(dead_code, reason = "records plan migrations, and only a store runs them"))]

use crate::row::encode::{self, Datum, Fields, Sink};
use crate::row::layout::{Geometry, Slot};
use crate::row::{Array, Cell, DataType, Field, Map, Row, Schema};

/// How to rewrite a stored value as one of today's type.
#[derive(Clone)]
pub struct Migration(Step);

#[derive(Clone)]
enum Step {
    Keep,
    /// Today's number for each stored variant.
    Renumber(Vec<u8>),
    /// Of an array's elements, or of a map's keys and values.
    Inside(Vec<Migration>),
    /// The flag says that a stored field is left out.
    Rebuild(Vec<Source>, Geometry, bool),
}

#[derive(Clone)]
enum Source {
    Stored(usize, Migration),
    /// The encoded default of a new field, or its null.
    New(DataType, Option<Vec<u8>>),
}

impl Migration {
    pub(super) const NONE: Self = Self(Step::Keep);

    /// For a plain enum, which may have gained variants or had them reordered.
    pub fn of_variants(stored: &DataType, names: &[&str]) -> Option<Self> {
        let DataType::Enum(stored) = stored else { return None };
        let numbers = stored.iter().map(|name| names.iter().position(|known| known == name).map(|number| number as u8));
        numbers.collect::<Option<_>>().map(Step::Renumber).map(Self)
    }

    pub(super) fn inside(parts: Vec<Self>) -> Self {
        if parts.iter().all(|part| matches!(part.0, Step::Keep)) { Self::NONE } else { Self(Step::Inside(parts)) }
    }

    /// Whether values that differed still do, as the keys of a map and the members of a set must.
    pub(super) fn keeps_apart(&self) -> bool {
        let of_source = |source: &Source| !matches!(source, Source::Stored(_, inner) if !inner.keeps_apart());
        match &self.0 {
            Step::Keep | Step::Renumber(_) => true,
            Step::Inside(parts) => parts.iter().all(Self::keeps_apart),
            Step::Rebuild(sources, _, has_lost) => !has_lost && sources.iter().all(of_source),
        }
    }

    /// This migration is of a whole row, and `row` has the schema that it was planned for.
    pub(crate) fn apply<'a>(&'a self, row: Row<'a>) -> impl Fields {
        let Step::Rebuild(sources, geometry, _) = &self.0 else {
            unreachable!("a row's migration comes from a planner")
        };
        MigratedRow { sources, geometry: *geometry, row }
    }
}

/// Plans the migration of a struct, given each of today's fields in order.
pub struct Planner<'a> {
    stored: &'a Schema,
    is_used: Vec<bool>,
    sources: Vec<Source>,
    slots: Vec<Slot>,
}

impl<'a> Planner<'a> {
    /// Starts with the fields that were stored.
    pub fn new(stored: &'a Schema) -> Self {
        Self { stored, is_used: vec![false; stored.fields().len()], sources: Vec::new(), slots: Vec::new() }
    }

    /// `plan` takes the type that the field was stored as. If it was not stored, `default` gives its encoded value or
    /// null, or `None` if it has no default.
    pub fn add(
        mut self,
        field: &Field,
        plan: impl FnOnce(&DataType) -> Option<Migration>,
        default: impl FnOnce() -> Option<Option<Vec<u8>>>,
    ) -> Option<Self> {
        self.sources.push(match self.stored.fields().iter().position(|stored| stored.name() == field.name()) {
            Some(index) => {
                let stored = Some(&self.stored.fields()[index]).filter(|it| it.is_nullable() == field.is_nullable())?;
                self.is_used[index] = true;
                Source::Stored(index, plan(stored.data_type())?)
            }
            None => Source::New(field.data_type().clone(), default()?),
        });
        self.slots.push(field.data_type().slot());
        Some(self)
    }

    /// A struct may lose fields or gain them. If it does both, one may have been renamed, so the lost ones must be
    /// among those that the user has `removed`.
    pub fn finish_struct(self, removed: &[&str]) -> Option<Migration> {
        let has_gained = self.sources.iter().any(|source| matches!(source, Source::New(..)));
        (!has_gained || self.lost().all(|name| removed.contains(&name))).then(|| self.finish())
    }

    /// The values of a lost variant would have nothing to be read as.
    pub fn finish_enum(self) -> Option<Migration> {
        (self.lost().count() == 0).then(|| self.finish())
    }

    fn lost(&self) -> impl Iterator<Item = &str> {
        self.stored.fields().iter().zip(&self.is_used).filter(|(_, is_used)| !**is_used).map(|(field, _)| field.name())
    }

    fn finish(self) -> Migration {
        let has_lost = self.lost().count() > 0;
        Migration(Step::Rebuild(self.sources, Geometry::of(&self.slots), has_lost))
    }
}

struct MigratedRow<'a> {
    sources: &'a [Source],
    geometry: Geometry,
    row: Row<'a>,
}

impl Fields for MigratedRow<'_> {
    fn geometry(&self) -> Geometry {
        self.geometry
    }

    fn each(&self, sink: &mut impl Sink) {
        for source in self.sources {
            match source {
                Source::Stored(index, migration) => {
                    sink.put(Migrated(migration, self.row.cell(*index).expect("the row has the stored schema")));
                }
                Source::New(data_type, bytes) => sink.put(Cell::new(data_type, bytes.as_deref(), true)),
            }
        }
    }
}

/// No migration changes a value's slot.
struct Migrated<'a>(&'a Migration, Cell<'a>);

impl<'a> Migrated<'a> {
    fn value<T: crate::row::FromCell<'a>>(&self) -> T {
        self.1.get().ok().flatten().expect("it has the stored type, and is not null")
    }

    /// Part `part` of the migration, applied to an array's elements or to a map's keys or values.
    fn elements(&self, parts: &'a [Migration], part: usize) -> (Slot, impl ExactSizeIterator<Item = Self> + use<'a>) {
        let (data_type, array) = match (self.1.data_type(), part) {
            (DataType::Map { key, .. }, 0) => (key, self.value::<Map<'_>>().keys()),
            (DataType::Map { value, .. }, _) => (value, self.value::<Map<'_>>().values()),
            (DataType::Array { element, .. }, _) => (element, self.value::<Array<'_>>()),
            _ => unreachable!("only arrays and maps have elements"),
        };
        (data_type.slot(), array.iter().map(move |cell| Self(&parts[part], cell)))
    }
}

impl Datum for Migrated<'_> {
    fn slot(&self) -> Slot {
        self.1.slot()
    }

    fn is_null(&self) -> bool {
        self.1.is_null()
    }

    fn payload_len(&self) -> usize {
        match &self.0.0 {
            Step::Keep | Step::Renumber(_) => self.1.payload_len(),
            Step::Inside(parts) if parts.len() == 1 => encode::array_len(self.elements(parts, 0)),
            Step::Inside(parts) => encode::map_len(self.elements(parts, 0), self.elements(parts, 1)),
            Step::Rebuild(..) => encode::struct_len(&self.0.apply(self.value())),
        }
    }

    fn write(&self, out: &mut [u8]) {
        match &self.0.0 {
            Step::Keep => self.1.write(out),
            // A number that is no variant's stays out of range, for the check of the new row to find.
            Step::Renumber(numbers) => out[0] = *numbers.get(self.value::<i8>() as u8 as usize).unwrap_or(&u8::MAX),
            Step::Inside(parts) if parts.len() == 1 => _ = encode::write_array(self.elements(parts, 0), out),
            Step::Inside(parts) => encode::write_map(self.elements(parts, 0), self.elements(parts, 1), out),
            Step::Rebuild(..) => encode::write_struct(&self.0.apply(self.value()), out),
        }
    }
}

/// Names the fields that differ, and says what to do about them.
#[cfg(feature = "store")]
pub(crate) fn describe_changes(stored: &Schema, requested: &Schema) -> String {
    let mut changes = Vec::new();
    compare_fields("", stored, requested, &mut changes);
    if changes.is_empty() { "the fields are in another order".to_owned() } else { changes.join("; ") }
}

#[cfg(feature = "store")]
fn compare_fields(path: &str, stored: &Schema, requested: &Schema, changes: &mut Vec<String>) {
    let missing_from = |schema: &Schema, other: &Schema| {
        let missing = other.fields().iter().filter(|field| schema.index_of(field.name()).is_err());
        missing.map(|field| format!("`{path}{}`", field.name())).collect::<Vec<_>>().join(", ")
    };
    for new in requested.fields() {
        let Ok(index) = stored.index_of(new.name()) else { continue };
        let (old, path) = (&stored.fields()[index], format!("{path}{}", new.name()));
        match (old.is_nullable(), new.is_nullable()) {
            (false, true) => changes.push(format!("`{path}` was required, and is now optional")),
            (true, false) => changes.push(format!("`{path}` was optional, and is now required")),
            _ => compare_types(&path, old.data_type(), new.data_type(), changes),
        }
    }
    match (missing_from(requested, stored).as_str(), missing_from(stored, requested).as_str()) {
        ("", "") => {}
        (gone, "") => changes.push(format!("gone: {gone}")),
        ("", new) => changes.push(format!("new: {new} (a new field needs to be an Option, or to have a `default`)")),
        (gone, new) => changes.push(format!(
            "gone: {gone}, and new: {new} (give a renamed field its old name with `rename`, or else name the old one \
             as `removed`, and make the new one an Option or give it a `default`)"
        )),
    }
}

#[cfg(feature = "store")]
fn compare_types(path: &str, old: &DataType, new: &DataType, changes: &mut Vec<String>) {
    use DataType::{Array, Enum, Map, Struct};
    match (old, new) {
        _ if old == new => {}
        (Struct(old), Struct(new)) => compare_fields(&format!("{path}."), old, new, changes),
        (Array { element: old, nullable: was }, Array { element: new, nullable }) if was == nullable => {
            compare_types(path, old, new, changes);
        }
        (Map { key: old_key, value: old, nullable: was }, Map { key, value, nullable }) if was == nullable => {
            compare_types(path, old_key, key, changes);
            compare_types(path, old, value, changes);
        }
        (Enum(old), Enum(new)) if let Some(lost) = old.iter().find(|name| !new.contains(name)) => {
            changes.push(format!("`{path}` has lost its variant `{lost}`"));
        }
        _ => changes.push(format!("`{path}` was {old}, and is now {new}")),
    }
}
