package offheap.spark;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.util.function.Supplier;
import org.apache.spark.TaskContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A partition that is one block of the native store, or that found no room there. */
final class NativeContents implements Contents {
  private static final Logger LOG = LoggerFactory.getLogger(NativeContents.class);
  /** For blocks that Spark lets go without closing, such as a replica that it had no room for. */
  private static final Cleaner BACKSTOP = Cleaner.create();

  private final Store store = Store.get();
  private final Home home;
  private final long block;
  private final Cleaner.Cleanable cleanable;
  private boolean isKept;
  private FirstRead firstRead;

  /**
   * What the task that filled the block reads. It pins the block, so the task never has to compute the rows again.
   * If there was no room, it has the rows that were taken, and goes on with the plan from there.
   */
  private record FirstRead(TaskContext task, long reader, Runs rest) {}

  private NativeContents(Home home) {
    this.home = home;
    Store.Block named = store.newBlock(home, this);
    block = named.handle();
    cleanable = BACKSTOP.register(this, named::close);
  }

  /** With {@code isReadHere}, the runs stay good until the current task ends, and that task can read them all. */
  static Contents fill(Home home, Runs runs, boolean isReadHere) {
    var contents = new NativeContents(home);
    long longestRow = contents.store.budget() / 2;
    long reader;
    try {
      reader = Native.fill(contents.block, runs.schema,
          runs.takeWhile(run -> !Native.hasRowLongerThan(run, longestRow)));
    } catch (RuntimeException e) {
      contents.release();
      runs.rethrowFailure();
      // A cache may fail to keep a partition, so no failure of the store fails the task.
      return new Lost(e.getMessage());
    }
    contents.isKept = Native.isStored(contents.block) && !runs.hasNext();
    if (!contents.isKept) {
      contents.release();
      if (contents.store.counts().addRefusal(home.rdd())) {
        LOG.warn("Partition {} of cached RDD {} found no room, so each read computes it again; other partitions may "
            + "follow. Raise spark.sql.cache.offheap.budget or diskQuota, or use a level with disk.",
            home.partition(), home.rdd());
      }
    }
    if (isReadHere) {
      contents.firstRead = new FirstRead(TaskContext.get(), Tasks.closeAtEnd(reader), runs);
      Tasks.atEnd(contents::takeFirstRead);
    } else {
      Native.close(reader);
    }
    return contents;
  }

  Home home() {
    return home;
  }

  /** Whether the store took all the rows. It may have dropped them since. */
  boolean isKept() {
    return isKept;
  }

  /** The store could not give back rows that it had taken. */
  static final class StoreFailure extends RuntimeException {
    private static final long serialVersionUID = 1;

    StoreFailure(RuntimeException cause) {
      super(cause.getMessage(), cause);
    }
  }

  /** All the rows, for the task that has just filled it, in place of a scan. They may throw a {@link StoreFailure}. */
  Runs takeRuns() {
    FirstRead first = takeFirstRead();
    Supplier<byte[]> packs = () -> {
      try {
        return Native.nextPack(first.reader);
      } catch (RuntimeException e) {
        first.rest.rethrowFailure();
        throw new StoreFailure(e);
      }
    };
    Runs runs = new UnpackedRuns(home.ddl(), packs, first.rest);
    Tasks.atEnd(runs::close);
    return runs;
  }

  private synchronized FirstRead takeFirstRead() {
    FirstRead taken = firstRead;
    firstRead = null;
    return taken;
  }

  @Override
  public synchronized Sources open(boolean checksFirst) throws LostException {
    FirstRead first = firstRead != null && firstRead.task == TaskContext.get() ? takeFirstRead() : null;
    if (first == null) requireKept();
    return new Sources() {
      private boolean hasStarted;

      @Override
      public boolean start(long cursor) throws LostException {
        if (hasStarted) return first != null && first.rest.start(cursor);
        hasStarted = true;
        use(() -> {
          if (first != null) {
            Native.startReader(cursor, first.reader);
          } else {
            Native.startBlock(cursor, block, checksFirst);
            store.counts().addHit(home.rdd());
          }
          return null;
        });
        return true;
      }

      @Override
      public void rethrowFailure() {
        if (first != null) first.rest.rethrowFailure();
      }
    };
  }

  @Override
  public Packs packs() throws LostException {
    requireKept();
    long schema = Native.schema(home.ddl());
    try {
      long reader = use(() -> Native.reader(block, schema));
      return new Packs() {
        @Override
        public byte[] next() throws LostException {
          return use(() -> Native.nextPack(reader));
        }

        @Override
        public void close() {
          Native.close(reader);
        }
      };
    } finally {
      Native.close(schema);
    }
  }

  private void requireKept() throws LostException {
    if (!isKept) throw new LostException("the store had no room for it");
  }

  private <T> T use(Supplier<T> nativeCall) throws LostException {
    try {
      return nativeCall.get();
    } catch (RuntimeException e) {
      throw new LostException(e.getMessage());
    } finally {
      Reference.reachabilityFence(this);
    }
  }

  @Override
  public void release() {
    cleanable.clean();
  }
}
