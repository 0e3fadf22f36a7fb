//! Spark DDL, read and printed.
//!
//! Two additions to Spark's grammar let every schema survive printing and parsing: an array element or map value may
//! be `NOT NULL`, and there is the type `enum(A,B)`.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use super::schema::MAX_VARIANTS;
use super::{DataType, Field, MAX_DEPTH, MAX_FIELDS, RowError, Schema};

impl FromStr for Schema {
    type Err = RowError;

    fn from_str(text: &str) -> Result<Self, RowError> {
        let mut parser = Parser::new(text);
        let schema = if parser.at_end() { Schema::new([])? } else { parser.fields(0)? };
        parser.finish("`,` or the end of the columns")?;
        Ok(schema)
    }
}

impl FromStr for DataType {
    type Err = RowError;

    fn from_str(text: &str) -> Result<Self, RowError> {
        let mut parser = Parser::new(text);
        let data_type = parser.data_type(0)?;
        parser.finish("the end of the type")?;
        Ok(data_type)
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    types: usize,
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

impl<'a> Parser<'a> {
    fn new(text: &'a str) -> Self {
        Self { text, rest: text.trim_start(), types: 0 }
    }

    fn at_end(&self) -> bool {
        self.rest.is_empty()
    }

    fn finish(&self, expected: &'static str) -> Result<(), RowError> {
        if self.at_end() { Ok(()) } else { Err(self.error(expected)) }
    }

    fn error(&self, expected: &'static str) -> RowError {
        RowError::Ddl { position: self.text.len() - self.rest.len(), expected }
    }

    fn advance(&mut self, bytes: usize) {
        self.rest = self.rest[bytes..].trim_start();
    }

    fn peek_word(&self) -> &'a str {
        &self.rest[..self.rest.find(|character| !is_word_character(character)).unwrap_or(self.rest.len())]
    }

    /// Takes `token`, a keyword in any letter case or a sign, if it comes next.
    fn accept(&mut self, token: &str) -> bool {
        let found = match token.starts_with(is_word_character) {
            true => self.peek_word().eq_ignore_ascii_case(token),
            false => self.rest.starts_with(token),
        };
        if found {
            self.advance(token.len());
        }
        found
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Result<(), RowError> {
        if self.accept(token) { Ok(()) } else { Err(self.error(expected)) }
    }

    fn number<T: FromStr>(&mut self) -> Result<T, RowError> {
        let word = self.peek_word();
        let number = word.parse().map_err(|_| self.error("a length, precision or scale in range"))?;
        self.advance(word.len());
        Ok(number)
    }

    fn name(&mut self) -> Result<String, RowError> {
        if !self.rest.starts_with('`') {
            let word = self.peek_word();
            if word.is_empty() {
                return Err(self.error("a column name"));
            }
            self.advance(word.len());
            return Ok(word.to_owned());
        }
        // A doubled backquote stands for one, so the name is a run of quoted pieces.
        let mut pieces = Vec::new();
        while let Some(opened) = self.rest.strip_prefix('`') {
            let (piece, rest) = opened.split_once('`').ok_or_else(|| self.error("a closing backquote"))?;
            pieces.push(piece);
            self.rest = rest;
        }
        self.advance(0);
        Ok(pieces.join("`"))
    }

    fn comment(&mut self) -> Result<(), RowError> {
        let mut characters = self.rest.chars();
        let quote = characters.next().filter(|quote| matches!(quote, '\'' | '"'));
        let quote = quote.ok_or_else(|| self.error("a quoted comment"))?;
        loop {
            match characters.next() {
                None => return Err(self.error("a closing quote")),
                Some('\\') => drop(characters.next()),
                Some(character) if character == quote => break,
                Some(_) => {}
            }
        }
        self.rest = characters.as_str().trim_start();
        Ok(())
    }

    fn nullable(&mut self) -> Result<bool, RowError> {
        if self.accept("not") { self.expect("null", "NULL").map(|()| false) } else { Ok(true) }
    }

    fn fields(&mut self, depth: usize) -> Result<Schema, RowError> {
        let mut fields = Vec::new();
        loop {
            let name = self.name()?;
            self.accept(":");
            fields.push(Field::new(name, self.data_type(depth)?, self.nullable()?));
            if self.accept("comment") {
                self.comment()?;
            }
            if !self.accept(",") {
                return Schema::new(fields);
            }
        }
    }

    fn data_type(&mut self, depth: usize) -> Result<DataType, RowError> {
        self.types += 1;
        if depth > MAX_DEPTH || self.types > MAX_FIELDS {
            return Err(self.error("a schema within the limits on nesting and field count"));
        }
        let unknown = self.error("a Spark SQL type");
        let word = self.peek_word();
        self.advance(word.len());
        Ok(match word.to_ascii_lowercase().as_str() {
            "void" => DataType::Void,
            "boolean" => DataType::Boolean,
            "tinyint" | "byte" => DataType::Int8,
            "smallint" | "short" => DataType::Int16,
            "int" | "integer" => DataType::Int32,
            "bigint" | "long" => DataType::Int64,
            "float" | "real" => DataType::Float32,
            "double" => DataType::Float64,
            "date" => DataType::Date,
            "timestamp" | "timestamp_ltz" => DataType::Timestamp,
            "timestamp_ntz" => DataType::TimestampNtz,
            "time" => DataType::Time(self.argument()?.unwrap_or(6)),
            "string" => DataType::String,
            "char" | "character" | "varchar" => self.argument::<u32>().map(|_| DataType::String)?,
            "binary" => DataType::Binary,
            "variant" => DataType::Variant,
            "decimal" | "dec" | "numeric" => self.decimal()?,
            "interval" => self.interval()?,
            "enum" => self.variants()?,
            nested @ ("array" | "map" | "struct") => self.nested(nested, depth + 1)?,
            _ => return Err(unknown),
        })
    }

    fn argument<T: FromStr>(&mut self) -> Result<Option<T>, RowError> {
        if !self.accept("(") {
            return Ok(None);
        }
        let number = self.number()?;
        self.expect(")", "`)`")?;
        Ok(Some(number))
    }

    fn variants(&mut self) -> Result<DataType, RowError> {
        self.expect("(", "`(`")?;
        let mut names = vec![self.name()?];
        while names.len() < MAX_VARIANTS && self.accept(",") {
            names.push(self.name()?);
        }
        self.expect(")", "`)`").map(|()| DataType::Enum(names.into()))
    }

    fn decimal(&mut self) -> Result<DataType, RowError> {
        if !self.accept("(") {
            return Ok(DataType::Decimal(10, 0));
        }
        let precision = self.number()?;
        let scale = if self.accept(",") { self.number()? } else { 0 };
        self.expect(")", "`)`")?;
        Ok(DataType::Decimal(precision, scale))
    }

    fn interval(&mut self) -> Result<DataType, RowError> {
        let families: [(&[&str], DataType); 2] = [
            (&["year", "month"], DataType::YearMonthInterval),
            (&["day", "hour", "minute", "second"], DataType::DayTimeInterval),
        ];
        for (units, data_type) in families {
            if let Some(first) = units.iter().position(|unit| self.accept(unit)) {
                if self.accept("to") && !units[first + 1..].iter().any(|unit| self.accept(unit)) {
                    return Err(self.error("a smaller unit of the same kind"));
                }
                return Ok(data_type);
            }
        }
        Ok(DataType::CalendarInterval)
    }

    fn nested(&mut self, kind: &str, depth: usize) -> Result<DataType, RowError> {
        self.expect("<", "`<`")?;
        let data_type = match kind {
            "array" => DataType::Array { element: Box::new(self.data_type(depth)?), nullable: self.nullable()? },
            "map" => {
                let key = Box::new(self.data_type(depth)?);
                self.expect(",", "`,`")?;
                DataType::Map { key, value: Box::new(self.data_type(depth)?), nullable: self.nullable()? }
            }
            _ if self.rest.starts_with('>') => DataType::Struct(Schema::new([])?),
            _ => DataType::Struct(self.fields(depth)?),
        };
        self.expect(">", "`>`")?;
        Ok(data_type)
    }
}

fn constraint(nullable: bool) -> &'static str {
    if nullable { "" } else { " NOT NULL" }
}

fn write_name(f: &mut Formatter<'_>, name: &str) -> fmt::Result {
    let is_plain = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii() && is_word_character(character));
    if is_plain { f.write_str(name) } else { write!(f, "`{}`", name.replace('`', "``")) }
}

fn write_fields(f: &mut Formatter<'_>, schema: &Schema, before_type: &str, between: &str) -> fmt::Result {
    for (index, field) in schema.fields().iter().enumerate() {
        f.write_str(if index == 0 { "" } else { between })?;
        write_name(f, field.name())?;
        write!(f, "{before_type}{}{}", field.data_type(), constraint(field.is_nullable()))?;
    }
    Ok(())
}

impl Display for Schema {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_fields(f, self, " ", ", ")
    }
}

impl Display for DataType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Void => "void",
            Self::Boolean => "boolean",
            Self::Int8 => "tinyint",
            Self::Int16 => "smallint",
            Self::Int32 => "int",
            Self::Int64 => "bigint",
            Self::Float32 => "float",
            Self::Float64 => "double",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampNtz => "timestamp_ntz",
            Self::YearMonthInterval => "interval year to month",
            Self::DayTimeInterval => "interval day to second",
            Self::CalendarInterval => "interval",
            Self::String => "string",
            Self::Binary => "binary",
            Self::Variant => "variant",
            Self::Time(precision) => return write!(f, "time({precision})"),
            Self::Decimal(precision, scale) => return write!(f, "decimal({precision},{scale})"),
            Self::Array { element, nullable } => return write!(f, "array<{element}{}>", constraint(*nullable)),
            Self::Map { key, value, nullable } => return write!(f, "map<{key},{value}{}>", constraint(*nullable)),
            Self::Struct(schema) => {
                f.write_str("struct<")?;
                write_fields(f, schema, ":", ",")?;
                ">"
            }
            Self::Enum(names) => {
                for (index, name) in names.iter().enumerate() {
                    f.write_str(if index == 0 { "enum(" } else { "," }).and_then(|()| write_name(f, name))?;
                }
                ")"
            }
        };
        f.write_str(name)
    }
}
