package offheap.spark;

import org.apache.spark.sql.columnar.CachedBatch;

/** A batch on its way to a scan, with the scan's filter. Spark gives the two to different calls of a serializer. */
record Selection(OffheapBatch batch, byte[] filter) implements CachedBatch {
  static Selection of(CachedBatch batch) {
    return batch instanceof Selection selection ? selection : new Selection((OffheapBatch) batch, new byte[0]);
  }

  /** Spark shows this as the scan's output, though it is counted before the filter. */
  @Override
  public int numRows() {
    return batch.size().equals(Size.UNKNOWN) ? 0 : batch.numRows();
  }

  @Override
  public long sizeInBytes() {
    return batch.sizeInBytes();
  }
}
