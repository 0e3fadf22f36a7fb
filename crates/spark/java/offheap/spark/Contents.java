package offheap.spark;

/** The rows of a batch, wherever they are. They never change, though they may be lost. */
interface Contents {
  /** With {@code checksFirst}, damage is found before any row is given. */
  Sources open(boolean checksFirst) throws LostException;

  /** The rows as packs, for Spark's disk or network. */
  Packs packs() throws LostException;

  default long heapBytes() {
    return 0;
  }

  /** Frees the rows. Scans that have started can still finish. */
  default void release() {}

  interface Sources {
    /** Has the cursor scan the next part of the rows. False at the end. */
    boolean start(long cursor) throws LostException;

    /** If scanning failed because the plan that computes these rows did, throws what that threw. */
    default void rethrowFailure() {}
  }

  interface Packs extends AutoCloseable {
    /** Null at the end. */
    byte[] next() throws LostException;

    @Override
    default void close() {}
  }

  record Lost(String reason) implements Contents {
    @Override
    public Sources open(boolean checksFirst) throws LostException {
      throw new LostException(reason);
    }

    @Override
    public Packs packs() throws LostException {
      throw new LostException(reason);
    }
  }
}
