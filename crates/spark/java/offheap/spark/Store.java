package offheap.spark;

import java.lang.ref.WeakReference;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.spark.SparkEnv;
import org.apache.spark.rpc.RpcEndpointRef;

/** This JVM's native store. It is opened when first needed, and again for each new SparkContext. */
final class Store {
  private static WeakReference<SparkEnv> owner = new WeakReference<>(null);
  private static Store current;

  private final long handle;
  private final long budget;
  private final RpcEndpointRef endpoint;
  private final AtomicBoolean hasJoined = new AtomicBoolean();
  private final Counts counts = new Counts();
  private final AtomicInteger blocksNamed = new AtomicInteger();
  private final Map<Integer, WeakReference<NativeContents>> contentsByNumber = new ConcurrentHashMap<>();

  record Block(Store store, int number, long handle) {
    void close() {
      store.contentsByNumber.remove(number);
      Native.close(handle);
    }
  }

  private Store(SparkEnv env) {
    Settings settings = Settings.of(env.conf());
    String directory = settings.directory() != null
        ? settings.directory()
        : env.blockManager().diskBlockManager().localDirs()[0].getPath();
    boolean encrypts = env.securityManager().getIOEncryptionKey().isDefined();
    budget = settings.budget();
    handle = Native.store(budget, directory, settings.diskQuota(), settings.compression(), encrypts);
    endpoint = ClusterUsage.answerFor(env, this);
  }

  static Store get() {
    SparkEnv env = SparkEnv.get();
    Store store = open(env);
    if (!store.hasJoined.getAndSet(true)) store.hasJoined.set(ClusterUsage.join(env, store.endpoint));
    return store;
  }

  private static synchronized Store open(SparkEnv env) {
    if (owner.get() != env) {
      current = new Store(env);
      owner = new WeakReference<>(env);
      var watcher = new Thread(current::removeDroppedBlocksFromSpark, "offheap-dropped-blocks");
      watcher.setDaemon(true);
      watcher.start();
      env.metricsSystem().registerSource(new Metrics(current));
    }
    return current;
  }

  static synchronized Usage usage() {
    long[] figures = current != null && owner.get() != null ? current.figures() : new long[5];
    return new Usage(figures[0], figures[1], figures[2], figures[3], figures[4]);
  }

  long budget() {
    return budget;
  }

  Counts counts() {
    return counts;
  }

  /** Bytes in memory, bytes on disk, partitions, evictions, damaged reads and spills. */
  long[] figures() {
    return Native.usage(handle);
  }

  /** For each table: its RDD, partitions, bytes in memory, bytes on disk, spills, hits and recomputes. */
  long[][] figuresByTable() {
    int[] rdds = counts.rdds();
    long[] held = Native.usageOf(handle, rdds);
    long[][] tables = new long[rdds.length][];
    for (int i = 0; i < rdds.length; i++) {
      tables[i] = new long[] {rdds[i], held[4 * i], held[4 * i + 1], held[4 * i + 2], held[4 * i + 3],
          counts.hits(rdds[i]), counts.recomputes(rdds[i])};
    }
    return tables;
  }

  void forget(int rdd) {
    counts.forget(rdd);
    Native.forget(handle, rdd);
  }

  Block newBlock(Home home, NativeContents contents) {
    int number = blocksNamed.getAndIncrement();
    var block = new Block(this, number, Native.block(handle, home.rdd(), number, home.usesDisk()));
    contentsByNumber.put(number, new WeakReference<>(contents));
    counts.addTable(home.rdd());
    return block;
  }

  /** It runs until another store has taken this one's place, and then closes this one. */
  private void removeDroppedBlocksFromSpark() {
    while (isCurrent()) {
      long number = Native.nextDropped(handle);
      WeakReference<NativeContents> known = number < 0 ? null : contentsByNumber.get((int) number);
      NativeContents contents = known == null ? null : known.get();
      if (contents != null) SparkBlocks.remove(contents.home(), contents);
    }
    Native.close(handle);
  }

  private boolean isCurrent() {
    synchronized (Store.class) {
      return current == this;
    }
  }
}
