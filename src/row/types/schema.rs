//! [`Schema`]: a checked list of columns, with each column's position in a row worked out once.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::row::layout::{Geometry, Place, Placer, Slot};
use crate::row::scalar::MAX_PRECISION;

use super::{DataType, Field, RowError};

/// How many arrays, maps and structs may lie one inside another.
pub const MAX_DEPTH: usize = 64;

/// How many types a schema may have, counting its columns and everything nested in them.
pub const MAX_FIELDS: usize = 1 << 18;

/// An enum is stored in one byte.
pub(super) const MAX_VARIANTS: usize = 256;

/// The columns of a row. Cloning is cheap.
///
/// A schema comes from [`Schema::builder`], from Spark DDL through [`str::parse`], or from
/// [`Record::schema`](crate::row::Record::schema). It prints as DDL.
///
/// The DDL is a column list, such as `id bigint NOT NULL, tags map<string,int>`, without collations.
///
/// Hashing takes constant time. So does comparing, except that the first comparison of two equal schemas that were
/// built separately reads their fields.
///
/// ```
/// use offheap::row::{DataType, Schema};
///
/// let built = Schema::builder().required("id", DataType::Int64).nullable("note", DataType::String).build()?;
/// assert_eq!(built, "id bigint NOT NULL, note string".parse()?);
/// assert_eq!(built.index_of("note")?, 1);
/// # Ok::<(), offheap::row::RowError>(())
/// ```
#[derive(Clone)]
pub struct Schema(Arc<Inner>);

struct Inner {
    fields: Vec<Field>,
    places: Vec<Place>,
    geometry: Geometry,
    extent: Extent,
    /// The hash of `fields`.
    hash: u64,
    identity: Identity,
}

/// A number that two schemas share only if they are equal. Unchecked reads rely on that.
///
/// Each schema starts with a number of its own, and changes it only for that of a schema whose fields it has been
/// found to equal. So whoever has ever held a number equals its first owner, and even a stale load is safe.
///
/// The atomic is behind `dyn` so that Clippy's `mutable_key_type` does not warn users who key a map by `Schema`.
struct Identity(Box<dyn Borrow<AtomicU64> + Send + Sync + UnwindSafe + RefUnwindSafe>);

impl Identity {
    fn unique() -> Self {
        // At one schema a nanosecond, this would wrap after five centuries.
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Box::new(AtomicU64::new(NEXT.fetch_add(1, Ordering::Relaxed))))
    }

    fn number(&self) -> &AtomicU64 {
        (*self.0).borrow()
    }
}

impl Inner {
    /// Compares two schemas. If their fields prove equal, both take the lower identity, which is all that the next
    /// comparison has to read.
    fn equals(&self, other: &Self) -> bool {
        if self.hash != other.hash {
            return false;
        }
        let identities = [self.identity.number(), other.identity.number()];
        let [ours, theirs] = identities.map(|identity| identity.load(Ordering::Relaxed));
        if ours != theirs {
            if self.fields != other.fields {
                return false;
            }
            for identity in identities {
                identity.fetch_min(ours.min(theirs), Ordering::Relaxed);
            }
        }
        true
    }
}

/// The nesting depth and the number of types in a schema. It is stored, so that checking the limits never walks a
/// nested struct again.
#[derive(Clone, Copy, Default)]
struct Extent {
    depth: usize,
    types: usize,
}

impl Schema {
    /// Starts a schema with no columns.
    pub fn builder() -> SchemaBuilder {
        SchemaBuilder::default()
    }

    /// A schema of these columns. As in Spark, names may repeat.
    ///
    /// # Errors
    /// A precision is out of range, or the schema is past [`MAX_DEPTH`] or [`MAX_FIELDS`].
    pub fn new(fields: impl IntoIterator<Item = Field>) -> Result<Self, RowError> {
        let mut extent = Extent::default();
        let checked = |field: Field| match extent.add(field.data_type(), 0) {
            Ok(()) => Ok(field),
            Err(reason) => Err(RowError::unsupported(field.name(), reason)),
        };
        let fields: Vec<Field> = fields.into_iter().map(checked).collect::<Result<_, _>>()?;
        let slots: Vec<Slot> = fields.iter().map(|field| field.data_type().slot()).collect();
        let geometry = Geometry::of(&slots);
        let mut placer = Placer::new(geometry);
        let places = slots.iter().map(|&slot| placer.next(slot)).collect();
        let mut hasher = DefaultHasher::new();
        fields.hash(&mut hasher);
        let (hash, identity) = (hasher.finish(), Identity::unique());
        Ok(Self(Arc::new(Inner { fields, places, geometry, extent, hash, identity })))
    }

    /// The columns, in order.
    #[inline]
    pub fn fields(&self) -> &[Field] {
        &self.0.fields
    }

    /// The number of the first column with this name.
    ///
    /// # Errors
    /// No column has that name.
    pub fn index_of(&self, name: &str) -> Result<usize, RowError> {
        let found = self.fields().iter().position(|field| field.name() == name);
        found.ok_or_else(|| RowError::NoSuchColumn { column: name.to_owned() })
    }

    #[inline]
    pub(crate) fn field(&self, index: usize) -> Result<&Field, RowError> {
        self.fields().get(index).ok_or_else(|| RowError::NoSuchColumn { column: index.to_string() })
    }

    #[inline]
    pub(crate) fn places(&self) -> &[Place] {
        &self.0.places
    }

    #[inline]
    pub(crate) fn geometry(&self) -> Geometry {
        self.0.geometry
    }

    /// The heap memory that the schema keeps alive, a little overstated.
    #[cfg(feature = "store")]
    pub(crate) fn heap_bytes(&self) -> usize {
        fn nested(data_type: &DataType) -> usize {
            match data_type {
                DataType::Array { element, .. } => 64 + nested(element),
                DataType::Map { key, value, .. } => 128 + nested(key) + nested(value),
                DataType::Struct(schema) => schema.heap_bytes(),
                DataType::Enum(names) => names.iter().map(|name| name.len() + 64).sum(),
                _ => 0,
            }
        }
        let own = |field: &Field| 2 * size_of::<Field>() + size_of::<Place>() + field.name().len() + 32;
        256 + self.fields().iter().map(|field| own(field) + nested(field.data_type())).sum::<usize>()
    }

    #[inline]
    pub(crate) fn require(&self, found: &Schema) -> Result<(), RowError> {
        if self == found { Ok(()) } else { Err(RowError::WrongSchema { expected: self.clone(), found: found.clone() }) }
    }
}

impl Extent {
    fn add(&mut self, data_type: &DataType, depth: usize) -> Result<(), String> {
        self.include(Self { depth, types: 1 })?;
        match data_type {
            DataType::Decimal(precision, scale) if !(1..=MAX_PRECISION).contains(precision) || scale > precision => {
                Err(format!("{data_type} needs 1 to {MAX_PRECISION} digits, and a scale no larger than that"))
            }
            DataType::Time(10..) => Err(format!("{data_type} is finer than nanoseconds")),
            DataType::Enum(names) if !(1..=MAX_VARIANTS).contains(&names.len()) => {
                Err(format!("an enum has 1 to {MAX_VARIANTS} variants, and this has {}", names.len()))
            }
            DataType::Array { element, .. } => self.add(element, depth + 1),
            DataType::Map { key, value, .. } => self.add(key, depth + 1).and_then(|()| self.add(value, depth + 1)),
            DataType::Struct(schema) => {
                self.include(Self { depth: depth + 1 + schema.0.extent.depth, ..schema.0.extent })
            }
            _ => Ok(()),
        }
    }

    fn include(&mut self, other: Self) -> Result<(), String> {
        self.depth = self.depth.max(other.depth);
        self.types += other.types;
        if self.depth > MAX_DEPTH {
            Err(format!("types nest more than {MAX_DEPTH} deep"))
        } else if self.types > MAX_FIELDS {
            Err(format!("the schema has more than {MAX_FIELDS} fields"))
        } else {
            Ok(())
        }
    }
}

impl PartialEq for Schema {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.equals(&other.0)
    }
}

impl Eq for Schema {}

impl Hash for Schema {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Schema({self})")
    }
}

/// Collects the columns of a [`Schema`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct SchemaBuilder {
    fields: Vec<Field>,
}

impl SchemaBuilder {
    /// Adds a column that may hold nulls.
    pub fn nullable(mut self, name: impl Into<String>, data_type: DataType) -> Self {
        self.fields.push(Field::new(name, data_type, true));
        self
    }

    /// Adds a column that may not hold nulls.
    pub fn required(mut self, name: impl Into<String>, data_type: DataType) -> Self {
        self.fields.push(Field::new(name, data_type, false));
        self
    }

    /// Finishes the schema.
    ///
    /// # Errors
    /// The same as [`Schema::new`].
    pub fn build(self) -> Result<Schema, RowError> {
        Schema::new(self.fields)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn schema(ddl: &str) -> Schema {
        ddl.parse().unwrap()
    }

    fn inner(schema: &mut Schema) -> &mut Inner {
        Arc::get_mut(&mut schema.0).unwrap()
    }

    #[test]
    fn equal_schemas_read_their_fields_once_and_hashing_never_does() {
        let [oldest, mut second, mut third] = [(); 3].map(|()| schema("a int, b struct<c:string>"));
        assert!(second == oldest && second == third);
        // Any further look at the fields would now find a difference.
        inner(&mut second).fields.clear();
        inner(&mut third).fields.pop();
        assert!(oldest == second && second == third && third == oldest);
        assert_eq!(HashSet::from([oldest, second, third]).len(), 1);
    }

    #[test]
    fn unequal_schemas_differ_in_their_hashes_and_stay_unequal_if_those_collide() {
        let ddl =
            ["", "a int", "b int", "a int NOT NULL", "a date", "a int, a int", "a struct<b:int>", "a struct<c:int>"];
        let mut schemas: Vec<Schema> = ddl.iter().chain(&ddl).map(|ddl| schema(ddl)).collect();
        assert_eq!(schemas.iter().map(|schema| schema.0.hash).collect::<HashSet<_>>().len(), ddl.len());
        schemas.iter_mut().for_each(|schema| inner(schema).hash = 0);
        let compare_all = || {
            for (i, j) in (0..schemas.len()).flat_map(|i| (0..schemas.len()).rev().map(move |j| (i, j))) {
                assert_eq!(schemas[i] == schemas[j], i % ddl.len() == j % ddl.len());
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(compare_all))));
        compare_all();
    }
}
