package offheap.spark;

import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeProjection;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.Platform;
import scala.collection.Iterator;

/** Runs of a plan that gives rows. */
final class RowRuns extends Runs {
  private final Iterator<InternalRow> input;
  private final StructType columns;
  private final int runBytes;
  private final Bytes buffer = new Bytes();
  private UnsafeProjection toUnsafe;

  RowRuns(Iterator<InternalRow> input, StructType columns, int runBytes) {
    super(Kind.ddlOf(columns));
    this.input = input;
    this.columns = columns;
    this.runBytes = runBytes;
  }

  @Override
  long compute() {
    buffer.length = 0;
    while (buffer.length < runBytes && input.hasNext()) {
      UnsafeRow row = unsafe(input.next());
      int start = buffer.extendSized(row.getSizeInBytes());
      row.writeToMemory(buffer.array, Platform.BYTE_ARRAY_OFFSET + (long) start);
    }
    return buffer.length == 0 ? 0 : Native.run(schema, buffer.array, buffer.length, false);
  }

  private UnsafeRow unsafe(InternalRow row) {
    if (row instanceof UnsafeRow unsafe) return unsafe;
    if (toUnsafe == null) {
      toUnsafe = UnsafeProjection.create(columns);
    }
    return toUnsafe.apply(row);
  }
}
