package offheap.spark;

import java.util.List;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.LongPredicate;
import java.util.function.LongSupplier;
import org.apache.spark.unsafe.Platform;

/** A partition's rows on their way to the native library, as the handles of one run of rows after another. */
abstract class Runs implements AutoCloseable {
  /** Where Spark keeps the bytes, this much is packed at a time. Dictionaries gain little from more. */
  private static final int ROWS_PER_PACK = 1 << 16;
  private static final int BYTES_PER_PACK = 16 << 20;

  /** The store's schema, which is open until the runs end. */
  final long schema;
  /** The run that has been computed and not taken, or 0. */
  private final AtomicLong next = new AtomicLong();
  private boolean hasEnded;
  private Throwable failure;
  private long rowsTaken;
  private long bytesTaken;

  Runs(String ddl) {
    schema = Tasks.closeAtEnd(Native.schema(ddl));
    // A task may read thousands of partitions, so what it keeps until its end must not include their buffers.
    AtomicLong untaken = next;
    Tasks.atEnd(() -> Native.close(untaken.get()));
  }

  /** The handle of a new run, or 0 at the end. */
  abstract long compute();

  private long peek() {
    if (next.get() == 0 && !hasEnded) {
      next.set(compute());
      hasEnded = next.get() == 0;
      if (hasEnded) close();
    }
    return next.get();
  }

  final boolean hasNext() {
    return peek() != 0;
  }

  /** The caller is to close the handle, or to pass it to a function that does. */
  final long take() {
    long run = peek();
    next.set(0);
    rowsTaken += Native.rows(run);
    bytesTaken += Native.bytes(run);
    return run;
  }

  /** Gives runs to the native library, up to the first that is not wanted. */
  final LongSupplier takeWhile(LongPredicate isWanted) {
    return () -> {
      try {
        return hasNext() && isWanted.test(next.get()) ? take() : 0;
      } catch (Throwable thrown) {
        failure = thrown;
        return -1;
      }
    };
  }

  /** Packs the next group of rows. */
  final List<byte[]> nextPacks() {
    long lastRow = rowsTaken + ROWS_PER_PACK;
    long lastByte = bytesTaken + BYTES_PER_PACK;
    try {
      return List.of(Native.pack(takeWhile(run -> rowsTaken < lastRow && bytesTaken < lastByte)));
    } finally {
      rethrowFailure();
    }
  }

  /** Throws what the plan threw while the native library waited for rows. Spark goes by its class, as in a retry. */
  final void rethrowFailure() {
    if (failure != null) Platform.throwException(failure);
  }

  final long rowsTaken() {
    return rowsTaken;
  }

  final long bytesTaken() {
    return bytesTaken;
  }

  /** Has the cursor scan the next run. False at the end. */
  final boolean start(long cursor) {
    if (!hasNext()) return false;
    Native.startRun(cursor, take());
    return true;
  }

  @Override
  public void close() {
    Native.close(next.get());
    Native.close(schema);
  }
}
