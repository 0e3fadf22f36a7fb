package offheap.spark;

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

  String ddl() {
    return Kind.ddlOf(columns);
  }

  boolean isReplicated() {
    return level.replication() > 1;
  }

  /** Computes a partition. */
  Runs runs(Partition partition, TaskContext task) {
    if (isNative(level)) Store.get().counts().addComputation(persistedId, partition.index());
    return rows != null
        ? new RowRuns(rows.iterator(partition, task), columns, runBytes)
        : new ColumnRuns(vectors.iterator(partition, task), columns, runBytes);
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
    var home = new Home(persistedId, partition.index(), keeper, level.useDisk(), ddl());
    Runs runs = runs(partition, task);
    if (!home.isNative()) return packs(home, runs);
    Contents contents = NativeContents.fill(home, runs, true);
    Size size = Size.UNKNOWN;
    if (contents instanceof NativeContents stored && stored.isKept()) {
      size = new Size(runs.rowsTaken(), runs.bytesTaken());
    } else if (contents instanceof NativeContents refused && !Integer.valueOf(id()).equals(BEING_READ.get())) {
      // Adaptive execution fills a cache in a job of its own, and the job that reads it would compute the rows again.
      return packs(home.keptBy(Home.Keeper.SPARK_UNTIL_READ), refused.takeRuns());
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
    try {
      var contents = new HeapContents(runs.nextPacks());
      var size = new Size(runs.rowsTaken() - rowsBefore, runs.bytesTaken() - bytesBefore);
      boolean isLast = !runs.hasNext();
      // If Spark has no room either, it may stop after any batch, and take the rows so far for all that there are.
      boolean mayBeCutShort = home.keeper() == Home.Keeper.SPARK_UNTIL_READ && rowsBefore == 0 && !isLast;
      return new OffheapBatch(home, isLast, mayBeCutShort ? Size.UNKNOWN : size, contents);
    } catch (NativeContents.StoreFailure e) {
      return new OffheapBatch(home, true, Size.UNKNOWN, new Contents.Lost(e.getMessage()));
    }
  }
}
