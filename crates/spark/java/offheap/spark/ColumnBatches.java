package offheap.spark;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.NoSuchElementException;
import org.apache.spark.sql.execution.vectorized.OnHeapColumnVector;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.DecimalType;
import org.apache.spark.sql.vectorized.ColumnarBatch;
import scala.collection.AbstractIterator;

/** A scan's rows as column vectors of flat types. {@code columns.rs} has the layout that they come in. */
final class ColumnBatches extends AbstractIterator<ColumnarBatch> {
  /** A batch of long values ends early, at about this size. */
  private static final int LARGEST_BATCH = 16 << 20;

  private final PartitionScan scan;
  private final DataType[] types;
  private final int batchRows;
  private boolean hasEnded;
  private byte[] waiting;

  ColumnBatches(PartitionScan scan, DataType[] types, int batchRows) {
    this.scan = scan;
    this.types = types;
    this.batchRows = batchRows;
  }

  @Override
  public boolean hasNext() {
    if (waiting == null && !hasEnded) {
      waiting = scan.next();
      hasEnded = waiting == null;
    }
    return !hasEnded;
  }

  @Override
  public ColumnarBatch next() {
    if (!hasNext()) throw new NoSuchElementException();
    var vectors = Arrays.stream(types).map(type -> new OnHeapColumnVector(batchRows, type))
        .toArray(OnHeapColumnVector[]::new);
    int rows = 0;
    for (long bytes = 0; bytes < LARGEST_BATCH && hasNext(); waiting = null) {
      ByteBuffer in = ByteBuffer.wrap(waiting).order(ByteOrder.LITTLE_ENDIAN);
      int count = in.getInt();
      if (rows > 0 && rows + count > batchRows) break;
      for (int i = 0; i < types.length; i++) {
        append(in, count, types[i], vectors[i], rows);
      }
      rows += count;
      bytes += in.position();
    }
    return new ColumnarBatch(vectors, rows);
  }

  private static void append(ByteBuffer in, int count, DataType type, OnHeapColumnVector vector, int first) {
    vector.reserve(first + count);
    boolean hasNulls = in.getInt(in.position()) > 0;
    int nulls = skipSized(in);
    int ends = skipSized(in);
    int values = skipSized(in);
    byte[] bytes = in.array();
    if (type instanceof DecimalType decimal && decimal.precision() <= Decimal.MAX_INT_DIGITS()) {
      for (int i = 0; i < count; i++) vector.putInt(first + i, in.getInt(values + 8 * i));
    } else {
      switch (Kind.of(type)) {
        case BOOLEAN, BYTE -> vector.putBytes(first, count, bytes, values);
        case SHORT -> vector.putShorts(first, count, bytes, values);
        case INT -> vector.putInts(first, count, bytes, values);
        case LONG -> vector.putLongs(first, count, bytes, values);
        case FLOAT -> vector.putFloats(first, count, bytes, values);
        case DOUBLE -> vector.putDoubles(first, count, bytes, values);
        default -> {
          for (int i = 0, start = 0; i < count; start = in.getInt(ends + 4 * i++)) {
            vector.putByteArray(first + i, bytes, values + start, in.getInt(ends + 4 * i) - start);
          }
        }
      }
    }
    for (int i = 0; hasNulls && i < count; i++) {
      if ((bytes[nulls + i / 8] >> i % 8 & 1) != 0) vector.putNull(first + i);
    }
  }

  /** Passes over bytes that follow their length, and returns where they start. */
  private static int skipSized(ByteBuffer in) {
    int length = in.getInt();
    int start = in.position();
    in.position(start + length);
    return start;
  }
}
