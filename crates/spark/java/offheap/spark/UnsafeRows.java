package offheap.spark;

import static offheap.spark.Bytes.INTS;

import java.util.NoSuchElementException;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.unsafe.Platform;
import scala.collection.AbstractIterator;

/** A scan's rows. They come in chunks of UnsafeRows, whose layout is in {@code docs/formats.md}. */
final class UnsafeRows extends AbstractIterator<InternalRow> {
  private static final int HEADER = 16;

  private final PartitionScan scan;
  private final UnsafeRow row;
  private byte[] chunk = new byte[0];
  private int count;
  private int given;
  /** Rows lie from the chunk's end downwards, so each ends where the one before it starts. */
  private int end;

  UnsafeRows(PartitionScan scan, int width) {
    this.scan = scan;
    row = new UnsafeRow(width);
    row.pointTo(chunk, 0);
  }

  @Override
  public boolean hasNext() {
    return given < count || chunk != null && nextChunk();
  }

  private boolean nextChunk() {
    chunk = scan.next();
    if (chunk == null) return false;
    count = (int) INTS.get(chunk, 0);
    given = 0;
    if (row.numFields() > 0) end = HEADER - 4 + (int) INTS.get(chunk, HEADER - 4);
    return true;
  }

  /** It is valid until the next call of this or of {@link #hasNext}. */
  @Override
  public InternalRow next() {
    if (!hasNext()) throw new NoSuchElementException();
    int entry = HEADER + 4 * given++;
    if (row.numFields() > 0) {
      int start = entry + (int) INTS.get(chunk, entry);
      row.pointTo(chunk, Platform.BYTE_ARRAY_OFFSET + (long) start, end - start);
      end = start;
    }
    return row;
  }
}
