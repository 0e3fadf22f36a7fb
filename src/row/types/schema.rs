use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::row::layout::{Geometry, Place, Placer, Slot};
use crate::row::scalar::MAX_PRECISION;

use super::{DataType, Field, RowError};

/// How many arrays, maps and structs may lie one inside another.
pub const MAX_DEPTH: usize = 64;

/// How many types a schema may have, counting its columns and everything nested in them.
pub const MAX_FIELDS: usize = 1 << 18;

/// The columns of a row. Cloning is cheap.
///
/// A schema comes from [`Schema::builder`], from Spark DDL through [`str::parse`], or from
/// [`Record::schema`](crate::row::Record::schema). It prints as DDL.
///
/// The DDL is a column list, such as `id bigint NOT NULL, tags map<string,int>`, without collations.
#[derive(Clone)]
pub struct Schema(Arc<Inner>);

struct Inner {
    fields: Vec<Field>,
    places: Vec<Place>,
    geometry: Geometry,
    extent: Extent,
}

/// Kept with each schema, so that checking the limits never walks a nested struct again.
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
        Ok(Self(Arc::new(Inner { fields, places, geometry, extent })))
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

    /// The memory that it keeps alive, a little overstated.
    #[cfg(feature = "store")]
    pub(crate) fn heap_bytes(&self) -> usize {
        fn nested(data_type: &DataType) -> usize {
            match data_type {
                DataType::Array { element, .. } => 64 + nested(element),
                DataType::Map { key, value, .. } => 128 + nested(key) + nested(value),
                DataType::Struct(schema) => schema.heap_bytes(),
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
        Arc::ptr_eq(&self.0, &other.0) || self.fields() == other.fields()
    }
}

impl Eq for Schema {}

impl Hash for Schema {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.fields().hash(state);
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

    /// Adds a column that may not.
    pub fn required(mut self, name: impl Into<String>, data_type: DataType) -> Self {
        self.fields.push(Field::new(name, data_type, false));
        self
    }

    /// Finishes the schema.
    ///
    /// # Errors
    /// As [`Schema::new`].
    pub fn build(self) -> Result<Schema, RowError> {
        Schema::new(self.fields)
    }
}
