package offheap.spark;

import java.util.function.LongPredicate;
import java.util.function.LongSupplier;
import org.apache.spark.unsafe.Platform;

/** A partition's rows on their way to the native library, as the handles of one run of rows after another. */
abstract class Runs implements AutoCloseable {
  private long next;
  private boolean hasEnded;
  private Throwable failure;
  private long rowsTaken;
  private long bytesTaken;

  /** The handle of a new run, or 0 at the end. */
  abstract long compute();

  private long peek() {
    if (next == 0 && !hasEnded) {
      next = compute();
      hasEnded = next == 0;
    }
    return next;
  }

  final boolean hasNext() {
    return peek() != 0;
  }

  /** The caller is to close the handle, or to pass it to a function that does. */
  final long take() {
    long run = peek();
    next = 0;
    rowsTaken += Native.rows(run);
    bytesTaken += Native.bytes(run);
    return run;
  }

  /** Gives runs to the native library, up to the first that is not wanted. */
  final LongSupplier takeWhile(LongPredicate isWanted) {
    return () -> {
      try {
        return hasNext() && isWanted.test(next) ? take() : 0;
      } catch (Throwable thrown) {
        failure = thrown;
        return -1;
      }
    };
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
    Native.close(next);
  }
}
