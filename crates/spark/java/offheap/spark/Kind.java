package offheap.spark;

import java.util.EnumSet;
import java.util.Map;
import java.util.StringJoiner;
import org.apache.spark.sql.types.*;

/** How the store holds a Spark type. Types that lie alike in a row are one type to the store. */
enum Kind {
  VOID("void"),
  BOOLEAN("boolean"),
  BYTE("tinyint"),
  SHORT("smallint"),
  INT("int"),
  LONG("bigint"),
  FLOAT("float"),
  DOUBLE("double"),
  WIDE_DECIMAL("decimal(38,0)"),
  INTERVAL("interval"),
  BYTES("binary"),
  VARIANT("variant"),
  NESTED(null);

  private static final int MAX_DEPTH = 60;
  private static final int MAX_FIELDS = 1 << 18;
  /** These are matched by name, because not every Spark has their classes. */
  private static final Map<String, Kind> LATER_TYPES =
      Map.of("VariantType", VARIANT, "TimeType", LONG, "GeometryType", BYTES, "GeographyType", BYTES);

  private final String ddl;

  Kind(String ddl) {
    this.ddl = ddl;
  }

  /** Whether every Spark has column vectors of this type, whose values are plain numbers or bytes. */
  static boolean isFlat(DataType type) {
    Kind kind = type instanceof UserDefinedType || ofLaterType(type) != null ? null : of(type);
    return kind != null && (type instanceof BinaryType || type.equals(DataTypes.StringType)
        || EnumSet.range(BOOLEAN, DOUBLE).contains(kind));
  }

  /** Null if the store has no such type. */
  static Kind of(DataType type) {
    if (type instanceof UserDefinedType<?> custom) return of(custom.sqlType());
    if (type instanceof NullType) return VOID;
    if (type instanceof BooleanType) return BOOLEAN;
    if (type instanceof ByteType) return BYTE;
    if (type instanceof ShortType) return SHORT;
    if (type instanceof IntegerType || type instanceof DateType || type instanceof YearMonthIntervalType) return INT;
    if (type instanceof LongType || type instanceof DayTimeIntervalType) return LONG;
    if (type instanceof TimestampType || type instanceof TimestampNTZType) return LONG;
    if (type instanceof FloatType) return FLOAT;
    if (type instanceof DoubleType) return DOUBLE;
    if (type instanceof DecimalType decimal) {
      return decimal.precision() <= Decimal.MAX_LONG_DIGITS() ? LONG : WIDE_DECIMAL;
    }
    if (type instanceof CalendarIntervalType) return INTERVAL;
    if (type instanceof StringType || type instanceof BinaryType) return BYTES;
    if (type instanceof ArrayType || type instanceof MapType || type instanceof StructType) return NESTED;
    return ofLaterType(type);
  }

  private static Kind ofLaterType(DataType type) {
    return LATER_TYPES.get(type.getClass().getSimpleName().replace("$", ""));
  }

  /** The store's schema for these columns, or null if it cannot hold them. */
  static String ddlOf(StructType columns) {
    var speller = new Speller();
    String ddl = speller.fields(columns, " ", 0);
    return speller.isHeld && !columns.isEmpty() ? ddl : null;
  }

  /** Names go by position, and all may be null: Spark does not enforce what a schema says of nulls. */
  private static final class Speller {
    boolean isHeld = true;
    private int types;

    String fields(StructType struct, String separator, int depth) {
      var fields = new StringJoiner(",");
      for (int i = 0; i < struct.length(); i++) {
        fields.add("c" + i + separator + spell(struct.fields()[i].dataType(), depth + 1));
      }
      return fields.toString();
    }

    private String spell(DataType type, int depth) {
      Kind kind = of(type);
      isHeld &= kind != null && depth <= MAX_DEPTH && ++types <= MAX_FIELDS;
      if (!isHeld) return "";
      if (type instanceof UserDefinedType<?> custom) return spell(custom.sqlType(), depth);
      if (type instanceof ArrayType array) return "array<" + spell(array.elementType(), depth + 1) + ">";
      if (type instanceof MapType map) {
        return "map<" + spell(map.keyType(), depth + 1) + "," + spell(map.valueType(), depth + 1) + ">";
      }
      return type instanceof StructType struct ? "struct<" + fields(struct, ":", depth) + ">" : kind.ddl;
    }
  }
}
