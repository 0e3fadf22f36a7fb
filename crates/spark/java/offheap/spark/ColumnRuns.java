package offheap.spark;

import static offheap.spark.Bytes.INTS;
import static offheap.spark.Bytes.LONGS;
import static offheap.spark.Bytes.SHORTS;

import java.util.Arrays;
import org.apache.spark.sql.execution.vectorized.WritableColumnVector;
import org.apache.spark.sql.types.BinaryType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnVector;
import org.apache.spark.sql.vectorized.ColumnarBatch;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;
import scala.collection.Iterator;

/** Runs of a plan that gives columns of flat types, as a Parquet reader does. {@code columns.rs} has the layout. */
final class ColumnRuns extends Runs {
  private final Iterator<ColumnarBatch> input;
  private final StructType columns;
  private final int runBytes;
  private final Bytes buffer = new Bytes();
  private ColumnarBatch batch;
  /** The rows of the batch that are in the current run. */
  private int first;
  private int count;
  /** It starts low, since nothing is known of the rows' size before the first run. */
  private int rowsPerRun = 16;

  ColumnRuns(Iterator<ColumnarBatch> input, StructType columns, int runBytes) {
    super(Kind.ddlOf(columns));
    this.input = input;
    this.columns = columns;
    this.runBytes = runBytes;
  }

  @Override
  long compute() {
    for (first += count; batch == null || first == batch.numRows(); first = 0) {
      if (!input.hasNext()) return 0;
      batch = input.next();
    }
    count = Math.min(rowsPerRun, batch.numRows() - first);
    buffer.length = 0;
    buffer.addInt(count);
    for (int i = 0; i < columns.length(); i++) {
      add(batch.column(i), columns.fields()[i].dataType());
    }
    rowsPerRun = (int) Math.max(1, (long) runBytes * count / buffer.length);
    return Native.run(schema, buffer.array, buffer.length, true);
  }

  private void add(ColumnVector vector, DataType type) {
    addNulls(vector);
    Kind kind = Kind.of(type);
    if (kind == Kind.BYTES) {
      addBytes(vector, type instanceof BinaryType);
      return;
    }
    buffer.addInt(0);
    // Spark's own vectors hold a decimal as its unscaled integer, and reading that makes no object.
    if (type instanceof DecimalType decimal
        && !(vector instanceof WritableColumnVector && decimal.precision() > Decimal.MAX_INT_DIGITS())) {
      addDecimals(vector, decimal);
      return;
    }
    switch (kind) {
      case INT, FLOAT -> addInts(vector, kind == Kind.FLOAT);
      case LONG, DOUBLE -> addLongs(vector, kind == Kind.DOUBLE);
      default -> addNarrow(vector, kind);
    }
  }

  private void addNulls(ColumnVector vector) {
    int length = vector.hasNull() ? (count + 63) / 64 * 8 : 0;
    int start = buffer.extendSized(length);
    Arrays.fill(buffer.array, start, start + length, (byte) 0);
    for (int i = 0; length > 0 && i < count; i++) {
      if (vector.isNullAt(first + i)) buffer.array[start + i / 8] |= (byte) (1 << i % 8);
    }
  }

  private void addNarrow(ColumnVector vector, Kind kind) {
    int start = buffer.extendSized(kind == Kind.SHORT ? 2 * count : count);
    for (int i = 0; i < count; i++) {
      boolean isNull = vector.isNullAt(first + i);
      switch (kind) {
        case SHORT -> SHORTS.set(buffer.array, start + 2 * i, isNull ? (short) 0 : vector.getShort(first + i));
        case BYTE -> buffer.array[start + i] = isNull ? 0 : vector.getByte(first + i);
        default -> buffer.array[start + i] = (byte) (!isNull && vector.getBoolean(first + i) ? 1 : 0);
      }
    }
  }

  private void addInts(ColumnVector vector, boolean isFloat) {
    int start = buffer.extendSized(4 * count);
    byte[] out = buffer.array;
    boolean hasNull = vector.hasNull();
    for (int i = 0, row = first; i < count; i++, row++) {
      int value = hasNull && vector.isNullAt(row) ? 0
          : isFloat ? Float.floatToRawIntBits(vector.getFloat(row)) : vector.getInt(row);
      INTS.set(out, start + 4 * i, value);
    }
  }

  private void addLongs(ColumnVector vector, boolean isDouble) {
    int start = buffer.extendSized(8 * count);
    byte[] out = buffer.array;
    boolean hasNull = vector.hasNull();
    for (int i = 0, row = first; i < count; i++, row++) {
      long value = hasNull && vector.isNullAt(row) ? 0
          : isDouble ? Double.doubleToRawLongBits(vector.getDouble(row)) : vector.getLong(row);
      LONGS.set(out, start + 8 * i, value);
    }
  }

  private void addDecimals(ColumnVector vector, DecimalType type) {
    int start = buffer.extendSized(8 * count);
    for (int i = 0, row = first; i < count; i++, row++) {
      long value = vector.isNullAt(row) ? 0 : vector.getDecimal(row, type.precision(), type.scale()).toUnscaledLong();
      LONGS.set(buffer.array, start + 8 * i, value);
    }
  }

  private void addBytes(ColumnVector vector, boolean isBinary) {
    int ends = buffer.extendSized(4 * count);
    int values = buffer.extendSized(0);
    boolean hasNull = vector.hasNull();
    for (int i = 0, row = first; i < count; i++, row++) {
      if (!(hasNull && vector.isNullAt(row))) {
        UTF8String value = isBinary ? UTF8String.fromBytes(vector.getBinary(row)) : vector.getUTF8String(row);
        int start = buffer.extend(value.numBytes());
        value.writeToMemory(buffer.array, Platform.BYTE_ARRAY_OFFSET + (long) start);
      }
      INTS.set(buffer.array, ends + 4 * i, buffer.length - values);
    }
    INTS.set(buffer.array, values - 4, buffer.length - values);
  }
}
