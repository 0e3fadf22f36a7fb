package offheap.spark;

import java.io.Serializable;
import java.math.BigInteger;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import org.apache.spark.sql.catalyst.expressions.*;
import org.apache.spark.sql.columnar.CachedBatch;
import org.apache.spark.sql.types.BinaryType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.UserDefinedType;
import org.apache.spark.unsafe.types.UTF8String;
import scala.Function2;
import scala.collection.Iterator;

/**
 * Writes Spark's predicates as a filter of the store's, which {@code filter.rs} reads. Spark tests the rows again, so
 * what the store cannot test is left out.
 */
final class Predicates {
  /** The store refuses a filter that is much deeper. */
  private static final int MAX_DEPTH = 100;

  private final List<ExprId> columns;
  private final Bytes out = new Bytes();

  /** What Spark applies to a scan's batches. */
  record Filter(byte[] bytes) implements Function2<Object, Iterator<CachedBatch>, Iterator<CachedBatch>>, Serializable {
    @Override
    public Iterator<CachedBatch> apply(Object partition, Iterator<CachedBatch> batches) {
      return batches.map(batch -> new Selection((OffheapBatch) batch, bytes));
    }
  }

  private Predicates(List<ExprId> columns) {
    this.columns = columns;
  }

  static Filter toFilter(List<Expression> predicates, List<ExprId> columns) {
    var writer = new Predicates(columns);
    predicates.forEach(predicate -> writer.write(predicate, false, 0));
    return new Filter(Arrays.copyOf(writer.out.array, writer.out.length));
  }

  /** Writes a filter that passes every row for which the predicate, or its negation, is true; or else nothing. */
  private boolean write(Expression predicate, boolean isNegated, int depth) {
    if (predicate instanceof Not not) return write(not.child(), !isNegated, depth);
    int start = out.length;
    boolean isWritten;
    if (predicate instanceof And || predicate instanceof Or) {
      isWritten = depth < MAX_DEPTH && writeJunction((BinaryOperator) predicate, isNegated, depth);
    } else {
      isWritten = writeTest(predicate);
      if (isNegated) out.addByte('!');
    }
    if (!isWritten) out.length = start;
    return isWritten;
  }

  private boolean writeJunction(BinaryOperator junction, boolean isNegated, int depth) {
    boolean needsBoth = junction instanceof And != isNegated;
    boolean hasLeft = write(junction.left(), isNegated, depth + 1);
    boolean hasRight = write(junction.right(), isNegated, depth + 1);
    if (hasLeft && hasRight) out.addByte(needsBoth ? '&' : '|');
    return needsBoth ? hasLeft || hasRight : hasLeft && hasRight;
  }

  /** The test is true, false and unknown for just the rows that the predicate is. */
  private boolean writeTest(Expression predicate) {
    if (predicate instanceof IsNull test) return begin('0', test.child());
    if (predicate instanceof IsNotNull test) return begin('0', test.child()) && negate();
    if (predicate instanceof Attribute flag) return writeIn(flag, List.of(true));
    if (predicate instanceof In in) {
      List<Expression> list = ScalaCollections.toList(in.list());
      return list.stream().allMatch(value -> isConstantFor(value, in.value()))
          && writeIn(in.value(), list.stream().map(value -> ((Literal) value).value()).toList());
    }
    if (predicate instanceof InSet in) {
      // A set tells -0.0 from 0.0, and the store does not.
      Kind kind = Kind.of(in.child().dataType());
      return kind != Kind.FLOAT && kind != Kind.DOUBLE && writeIn(in.child(), ScalaCollections.toList(in.hset()));
    }
    if (predicate instanceof StartsWith test) {
      if (!(isConstantFor(test.right(), test.left()) && ((Literal) test.right()).value() instanceof UTF8String prefix
          && isOrdered(test.left().dataType()) && begin('^', test.left()))) {
        return false;
      }
      out.addSized(prefix.getBytes());
      return true;
    }
    return predicate instanceof BinaryComparison comparison && writeComparison(comparison);
  }

  private boolean writeComparison(BinaryComparison comparison) {
    boolean isFlipped = comparison.left() instanceof Literal;
    Expression column = isFlipped ? comparison.right() : comparison.left();
    Expression constant = isFlipped ? comparison.left() : comparison.right();
    if (!isConstantFor(constant, column) || !isOrdered(column.dataType())) return false;
    Object value = ((Literal) constant).value();
    if (comparison instanceof EqualTo) return writeIn(column, Collections.singletonList(value));
    if (comparison instanceof EqualNullSafe) {
      if (value == null || !(writeIn(column, List.of(value)) && begin('0', column) && negate())) return false;
      out.addByte('&');
      return true;
    }
    // "At most" is written as "not above".
    boolean isStrict = comparison instanceof LessThan || comparison instanceof GreaterThan;
    boolean isBelow = comparison instanceof LessThan || comparison instanceof GreaterThanOrEqual;
    if (!isStrict && !(comparison instanceof LessThanOrEqual || comparison instanceof GreaterThanOrEqual)) return false;
    return begin(isBelow != isFlipped ? '<' : '>', column) && writeValue(value, column.dataType())
        && (isStrict || negate());
  }

  private boolean writeIn(Expression column, List<?> values) {
    if (values.isEmpty() || !isOrdered(column.dataType()) || !begin('=', column)) return false;
    out.addInt(values.size());
    return values.stream().allMatch(value -> writeValue(value, column.dataType()));
  }

  private boolean begin(char operator, Expression column) {
    int position = column instanceof Attribute attribute ? columns.indexOf(attribute.exprId()) : -1;
    out.addByte(operator);
    out.addInt(position);
    return position >= 0;
  }

  private boolean negate() {
    out.addByte('!');
    return true;
  }

  private boolean writeValue(Object value, DataType type) {
    if (value == null) {
      out.addByte('N');
    } else if (value instanceof Boolean flag) {
      out.addByte('Z');
      out.addByte(flag ? 1 : 0);
    } else if (value instanceof Float || value instanceof Double) {
      out.addByte('D');
      out.addLong(Double.doubleToLongBits(((Number) value).doubleValue()));
    } else if (value instanceof Decimal decimal && type instanceof DecimalType declared) {
      // The store holds a decimal as its unscaled integer.
      var scaled = decimal.toJavaBigDecimal().movePointRight(declared.scale());
      if (scaled.scale() > 0) return false;
      writeInteger(scaled.toBigInteger());
    } else if (value instanceof Number integer) {
      writeInteger(BigInteger.valueOf(integer.longValue()));
    } else {
      out.addByte('B');
      out.addSized(value instanceof UTF8String text ? text.getBytes() : (byte[]) value);
    }
    return true;
  }

  private void writeInteger(BigInteger value) {
    out.addByte('J');
    out.addLong(value.longValue());
    out.addLong(value.shiftRight(64).longValue());
  }

  private static boolean isConstantFor(Expression constant, Expression column) {
    return constant instanceof Literal && constant.dataType().equals(column.dataType());
  }

  /** Whether the store orders its values as Spark does, which is not so for a string with a collation. */
  private static boolean isOrdered(DataType type) {
    Kind kind = type instanceof UserDefinedType ? null : Kind.of(type);
    return kind != null && switch (kind) {
      case VOID, INTERVAL, VARIANT, NESTED -> false;
      case BYTES -> type instanceof BinaryType || type.equals(DataTypes.StringType);
      default -> true;
    };
  }
}
