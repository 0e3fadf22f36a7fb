package offheap.spark;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.function.LongSupplier;

/** The native library. Each function throws a RuntimeException if it fails, or is given a closed handle. */
final class Native {
  static {
    String name = System.mapLibraryName("offheap_spark");
    String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
    try (InputStream library = Native.class.getResourceAsStream(platform + "/" + name)) {
      if (library == null) {
        throw new UnsatisfiedLinkError("the offheap jar has no library for " + platform + "; build it there");
      }
      Path copy = Files.createTempFile(null, name);
      try {
        Files.write(copy, library.readAllBytes());
        System.load(copy.toAbsolutePath().toString());
      } finally {
        Files.delete(copy);
      }
    } catch (IOException e) {
      throw new UncheckedIOException("offheap cannot unpack its native library into java.io.tmpdir", e);
    }
  }

  private Native() {}

  static native long store(long budget, String directory, long quota, String compression, boolean encrypts);

  /** Bytes in memory, bytes on disk, blocks, evictions, damaged reads and spills. */
  static native long[] usage(long store);

  /** For each of these RDDs: blocks, bytes in memory, bytes on disk and spills. */
  static native long[] usageOf(long store, int[] rdds);

  /** Drops the store's counts for an RDD that is no longer cached. */
  static native void forget(long store, int rdd);

  /** Waits for a block to leave the store, and gives its number. Gives -1 after a quiet second. */
  static native long nextDropped(long store);

  static native long schema(String ddl);

  /** Validates rows and gives a run of them. They are UnsafeRows, each after its length, or else columns. */
  static native long run(long schema, byte[] bytes, int length, boolean isColumns);

  static native long rows(long run);

  /** What a run's rows take, uncompressed. */
  static native long bytes(long run);

  static native boolean hasRowLongerThan(long run, long bytes);

  /** Packs runs into bytes that need no store. The supplier gives each run, and then 0, or -1 if it has failed. */
  static native byte[][] pack(LongSupplier runs);

  /** Gives the runs of a pack. */
  static native long[] unpack(long schema, byte[] pack);

  /** Names a block, which is removed when the handle is closed. */
  static native long block(long store, int rdd, int number, boolean usesDisk);

  /**
   * Stores runs, which come as for {@link #pack}, and gives a reader of them. If there is no room, it returns early,
   * and reading the reader takes the rest of the runs.
   */
  static native long fill(long block, long schema, LongSupplier runs);

  static native boolean isStored(long block);

  /** Pins a block. */
  static native long reader(long block, long schema);

  /** Null at the end. */
  static native byte[] nextPack(long reader);

  /** Starts a scan of one partition, which gives UnsafeRows or else columns. It has no source yet. */
  static native long cursor(long schema, int[] columns, byte[] filter, boolean asColumns);

  /** With {@code checksFirst}, damage to the block's file is found now instead of part-way. */
  static native void startBlock(long cursor, long block, boolean checksFirst);

  /** Closes the reader's handle. */
  static native void startReader(long cursor, long reader);

  static native void startPack(long cursor, byte[] pack);

  /** Closes the run's handle. */
  static native void startRun(long cursor, long run);

  /** The source's next rows, in {@code into} if they fit and otherwise in a new array. Null at the source's end. */
  static native byte[] next(long cursor, byte[] into);

  /**
   * The next source starts the partition again. The rows that were given are checked, and not given twice. False if
   * they cannot be checked, because they came from memory and were not hashed.
   */
  static native boolean rewind(long cursor);

  /** Whether that check has failed. If the partition {@code hasEnded}, so has a check that is not finished. */
  static native boolean hasDiverged(long cursor, boolean hasEnded);

  /** Frees a handle of any kind, if it is still open. */
  static native void close(long handle);
}
