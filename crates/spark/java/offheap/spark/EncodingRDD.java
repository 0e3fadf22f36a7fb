package offheap.spark;

import java.util.List;
import org.apache.spark.Partition;
import org.apache.spark.TaskContext;
import org.apache.spark.rdd.DeterministicLevel;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.columnar.CachedBatch;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.sql.vectorized.ColumnarBatch;
import org.apache.spark.storage.RDDBlockId;
import org.apache.spark.storage.StorageLevel;
import scala.collection.AbstractIterator;
import scala.collection.Iterator;
import scala.reflect.ClassTag;

/** Rows or columns as batches. Spark persists the RDD that it derives from this one. */
final class EncodingRDD extends RDD<CachedBatch> {
  private static final long serialVersionUID = 1;
  /** A run's array must stay below half of the smallest G1 region, or it would be allocated as a huge object. */
  private static final int LARGEST_RUN = 384 << 10;
  /** Where Spark keeps the bytes, this much is packed at a time. Dictionaries gain little from more. */
  private static final int ROWS_PER_PACK = 1 << 16;
  private static final int BYTES_PER_PACK = 16 << 20;
  /** The id of the RDD whose batches this thread is getting for a scan. */
  private static final ThreadLocal<Integer> BEING_READ = new ThreadLocal<>();

  /** One of these two is null. */
  private final RDD<InternalRow> rows;
  private final RDD<ColumnarBatch> vectors;
  private final StructType columns;
  private final StorageLevel level;
  private final int runBytes;
  private final boolean repeatsInOrder;
  private int persistedId;

  EncodingRDD(RDD<InternalRow> rows, RDD<ColumnarBatch> vectors, StructType columns, StorageLevel level,
      Settings settings) {
    super(rows != null ? rows : vectors, ClassTag.apply(CachedBatch.class));
    this.rows = rows;
    this.vectors = vectors;
    this.columns = columns;
    this.level = level;
    runBytes = (int) Math.min(LARGEST_RUN, settings.budget() / 64);
    repeatsInOrder = input().outputDeterministicLevel().equals(DeterministicLevel.DETERMINATE());
  }

  /** Whether the store holds the rows at this level. At the others Spark would never tell it to free them. */
  static boolean isNative(StorageLevel level) {
    return level.useMemory() && level.deserialized();
  }

  /** The one that the batches of {@code cached} came from. */
  static EncodingRDD behind(RDD<?> cached) {
    return cached instanceof EncodingRDD found ? found : behind(cached.dependencies().head().rdd());
  }

  private RDD<?> input() {
    return rows != null ? rows : vectors;
  }

  /** Spark calls this on the driver, after it has persisted the derived RDD and before it ships any task. */
  @Override
  public Partition[] getPartitions() {
    var persisted = context().getPersistentRDDs().values()
        .find(rdd -> rdd.dependencies().exists(on -> on.rdd() == this));
    persistedId = persisted.isDefined() ? persisted.get().id() : id();
    return input().partitions();
  }

  /** False behind a shuffle, where a partition that is computed again may come in another order. */
  boolean repeatsInOrder() {
    return repeatsInOrder;
  }

  RDDBlockId block(Partition partition) {
    return new RDDBlockId(persistedId, partition.index());
  }

  /** The store's schema, until the task ends. */
  long openSchema() {
    return Tasks.closeAtEnd(Native.schema(Kind.ddlOf(columns)));
  }

  /** Computes a partition. */
  Runs runs(Partition partition, TaskContext task, long schema) {
    if (isNative(level)) Store.get().counts().addComputation(persistedId, partition.index());
    Runs runs = rows != null
        ? new RowRuns(rows.iterator(partition, task), columns, schema, runBytes)
        : new ColumnRuns(vectors.iterator(partition, task), columns, schema, runBytes);
    Tasks.atEnd(runs::close);
    return runs;
  }

  /** The batches of a partition of {@code cached}, for a scan. They are computed now if Spark does not have them. */
  Iterator<CachedBatch> read(RDD<CachedBatch> cached, Partition partition, TaskContext task) {
    Integer outer = BEING_READ.get();
    BEING_READ.set(id());
    try {
      return cached.iterator(partition, task);
    } finally {
      BEING_READ.set(outer);
    }
  }

  @Override
  public Iterator<CachedBatch> compute(Partition partition, TaskContext task) {
    var keeper = isNative(level) ? Home.Keeper.STORE : Home.Keeper.SPARK;
    var home = new Home(persistedId, partition.index(), keeper, level.useDisk(), Kind.ddlOf(columns));
    long schema = openSchema();
    Runs runs = runs(partition, task, schema);
    if (!home.isNative()) return packs(home, runs);
    Contents contents = NativeContents.fill(home, schema, runs, true);
    Size size = Size.UNKNOWN;
    if (contents instanceof NativeContents stored && stored.isKept()) {
      size = new Size(runs.rowsTaken(), runs.bytesTaken());
    } else if (contents instanceof NativeContents refused && !Integer.valueOf(id()).equals(BEING_READ.get())) {
      // Adaptive execution fills a cache in a job of its own, and the job that reads it would compute the rows again.
      Runs all = refused.takeRuns(schema);
      Tasks.atEnd(all::close);
      return packs(home.keptBy(Home.Keeper.SPARK_UNTIL_READ), all);
    }
    return ScalaCollections.<CachedBatch>repeat(new OffheapBatch(home, true, size, contents), 1).iterator();
  }

  private static Iterator<CachedBatch> packs(Home home, Runs runs) {
    return new AbstractIterator<>() {
      private boolean hasEnded;

      @Override
      public boolean hasNext() {
        return !hasEnded;
      }

      @Override
      public CachedBatch next() {
        OffheapBatch batch = pack(home, runs);
        hasEnded = batch.isLast();
        return batch;
      }
    };
  }

  private static OffheapBatch pack(Home home, Runs runs) {
    long rowsBefore = runs.rowsTaken();
    long bytesBefore = runs.bytesTaken();
    byte[][] packs;
    try {
      packs = Native.pack(runs.takeWhile(
          run -> runs.rowsTaken() - rowsBefore < ROWS_PER_PACK && runs.bytesTaken() - bytesBefore < BYTES_PER_PACK));
    } finally {
      runs.rethrowFailure();
    }
    var size = new Size(runs.rowsTaken() - rowsBefore, runs.bytesTaken() - bytesBefore);
    return new OffheapBatch(home, !runs.hasNext(), size, new HeapContents(List.of(packs)));
  }
}
