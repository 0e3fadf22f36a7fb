package offheap.spark;

import com.esotericsoftware.kryo.KryoException;
import java.io.IOException;
import org.apache.spark.Partition;
import org.apache.spark.TaskContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.columnar.CachedBatch;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.collection.Iterator;

/**
 * Gives a task the rows of one cached partition that pass its filter. Spark has no hook for a block that is lost, so
 * this has the partition computed again, and goes on from where it was.
 */
final class PartitionScan {
  private static final Logger LOG = LoggerFactory.getLogger(PartitionScan.class);

  private final RDD<CachedBatch> cached;
  private final EncodingRDD source;
  private final Partition partition;
  private final TaskContext task;
  private final int[] columns;
  private final boolean asColumns;

  private Iterator<CachedBatch> batches;
  private OffheapBatch batch;
  private Contents.Sources sources;
  /** It is made once the first batch has brought the filter. */
  private long cursor;
  private boolean hasSource;
  private byte[] buffer = new byte[0];

  /** Why the rows were last lost, or null. */
  private String loss;
  /** Whether the rows now come straight from the plan, and are not cached. */
  private boolean isComputing;

  PartitionScan(RDD<CachedBatch> cached, EncodingRDD source, Partition partition, TaskContext task, int[] columns,
      boolean asColumns) {
    this.cached = cached;
    this.source = source;
    this.partition = partition;
    this.task = task;
    this.columns = columns;
    this.asColumns = asColumns;
    batches = source.read(cached, partition, task);
  }

  /** The next rows, as {@link Native#next} gives them, until the next call. Null at the end, which is the last call. */
  byte[] next() {
    while (true) {
      try {
        byte[] rows = hasSource ? read() : null;
        if (rows != null) return buffer = rows;
        hasSource = startNextSource();
        if (!hasSource) {
          requireSameRows(true);
          Native.close(cursor);
          return null;
        }
      } catch (LostException lost) {
        recover(lost);
      }
    }
  }

  private byte[] read() throws LostException {
    try {
      return Native.next(cursor, buffer);
    } catch (RuntimeException e) {
      sources.rethrowFailure();
      requireSameRows(false);
      if (isComputing) throw e;
      throw new LostException(e.getMessage());
    }
  }

  private boolean startNextSource() throws LostException {
    while (sources == null || !sources.start(cursor)) {
      if (isComputing) return false;
      if (!hasReadableBatch()) {
        if (batch == null || !batch.isLast()) throw new LostException("Spark's copy of it is damaged or cut short");
        if (batch.home().keeper() == Home.Keeper.SPARK_UNTIL_READ) {
          SparkBlocks.removeRead(batch, source.isReplicated());
        }
        return false;
      }
      Selection selection = Selection.of(batches.next());
      openCursor(selection.filter());
      batch = selection.batch();
      sources = batch.contents().open(!source.repeatsInOrder());
      // If the rest of the plan fails, Spark must know by then that the partition is not cached.
      if (batch.contents() instanceof NativeContents contents && !contents.isKept()) removeFromSpark(contents);
    }
    return true;
  }

  private void openCursor(byte[] filter) {
    if (cursor != 0) return;
    long schema = Native.schema(source.ddl());
    try {
      cursor = Tasks.closeAtEnd(Native.cursor(schema, columns, filter, asColumns));
    } finally {
      Native.close(schema);
    }
  }

  /** Spark's decompression finds damage to its files before ours can, and Scala throws without declaring. */
  private boolean hasReadableBatch() {
    try {
      return batches.hasNext();
    } catch (Exception e) {
      if (!(e instanceof IOException || e instanceof KryoException)) throw e;
      LOG.warn("Spark cannot read {}: {}", name(), e.toString());
      return false;
    }
  }

  private boolean removeFromSpark(NativeContents contents) {
    // Reaching the end releases this task's read lock, which the removal would wait for.
    return !hasReadableBatch() && SparkBlocks.removeAndWait(contents.home(), contents);
  }

  /** Once Spark has let go of the lost block, asking for it again computes and caches it. */
  private void recover(LostException lost) {
    LOG.warn("Computing {} again: {}", name(), lost.getMessage());
    openCursor(new byte[0]);
    if (!Native.rewind(cursor)) {
      throw new IllegalStateException(name() + " could not be read to its end: " + lost.getMessage());
    }
    boolean isFirstLoss = loss == null;
    loss = lost.getMessage();
    hasSource = false;
    if (isFirstLoss && batch != null && batch.contents() instanceof NativeContents contents
        && removeFromSpark(contents)) {
      batch = null;
      sources = null;
      batches = source.read(cached, partition, task);
    } else {
      SparkBlocks.removeEverywhere(source.block(partition));
      isComputing = true;
      sources = source.runs(partition, task)::start;
    }
  }

  private void requireSameRows(boolean hasEnded) {
    if (Native.hasDiverged(cursor, hasEnded)) {
      throw new IllegalStateException(name() + " was lost part-way through a scan (" + loss
          + "), and its plan now gives other rows or another order; run the task again");
    }
  }

  private String name() {
    return "partition " + partition.index() + " of cached RDD " + source.block(partition).rddId();
  }
}
