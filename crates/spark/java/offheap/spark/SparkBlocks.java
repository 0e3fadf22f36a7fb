package offheap.spark;

import java.util.Collections;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.spark.SparkEnv;
import org.apache.spark.storage.RDDBlockId;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.util.ThreadUtils;
import scala.Option;

/**
 * Makes Spark let go of the handles whose rows are gone. While it has one, it shows the partition as cached, and its
 * scheduler will not run the stages that the partition is computed from.
 */
final class SparkBlocks {
  /** A removal waits for the tasks that are reading the block, so a task that did it itself could wait for ever. */
  private static final ExecutorService REMOVERS = ThreadUtils.newDaemonCachedThreadPool("offheap-remove", 4, 60);
  /** Of two removals of one handle, the slower could take the block that has been cached in its place. */
  private static final Map<Contents, Future<?>> UNDER_WAY = Collections.synchronizedMap(new IdentityHashMap<>());
  private static final long PATIENCE_MILLIS = 1000;

  private SparkBlocks() {}

  /** Whether this executor's block manager has these contents in memory. */
  static boolean holds(Home home, Contents contents) {
    var batches = SparkEnv.get().blockManager().memoryStore().getValues(home.block());
    return batches.isDefined() && batches.get().exists(batch -> ((OffheapBatch) batch).contents() == contents);
  }

  static Future<?> remove(Home home, Contents contents) {
    return UNDER_WAY.computeIfAbsent(contents, absent -> REMOVERS.submit(() -> {
      try {
        if (holds(home, contents)) SparkEnv.get().blockManager().removeBlock(home.block(), true);
      } finally {
        UNDER_WAY.remove(contents);
      }
    }));
  }

  /** For a replica that Spark is in the middle of storing. */
  static void removeOnceStored(Home home, Contents contents) {
    REMOVERS.execute(() -> {
      var locks = SparkEnv.get().blockManager().blockInfoManager();
      if (locks.lockForReading(home.block(), true).isEmpty()) return;
      locks.unlock(home.block(), Option.empty());
      remove(home, contents);
    });
  }

  /** Says whether the handle is gone. It stays for now if another scan is reading it. */
  static boolean removeAndWait(Home home, Contents contents) {
    try {
      remove(home, contents).get(PATIENCE_MILLIS, TimeUnit.MILLISECONDS);
      return true;
    } catch (ExecutionException | TimeoutException e) {
      return false;
    } catch (InterruptedException e) {
      Platform.throwException(e);
      return false;
    }
  }

  /** For the last batch of a block that Spark was to keep only until it was read. */
  static void removeRead(OffheapBatch batch, boolean isReplicated) {
    if (!isReplicated && holds(batch.home(), batch.contents())) {
      removeAndWait(batch.home(), batch.contents());
    } else {
      removeEverywhere(batch.home().block());
    }
  }

  /** For a block that may be on another executor, or on Spark's disk. It does not wait. */
  static void removeEverywhere(RDDBlockId block) {
    REMOVERS.execute(() -> SparkEnv.get().blockManager().master().removeBlock(block));
  }
}
