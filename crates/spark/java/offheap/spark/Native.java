package offheap.spark;

import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;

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

  /** Writes the components of a {@link Usage}, in order. */
  static native void usage(long store, long[] into);

  static native long encoder(String ddl);

  /** Validates UnsafeRows, each after its little-endian length, and gives one chunk of compact rows. */
  static native byte[] encode(long encoder, byte[] rows, int length);

  static native long writer(long store, int rdd, boolean usesDisk);

  static native void append(long writer, byte[] group);

  /** Gives the block, or throws the reason why it was not kept. */
  static native long finish(long writer);

  /** Pins a block. With {@code checksFirst}, damage to its file is found now instead of part-way. */
  static native long reader(long block, boolean checksFirst);

  /** Copies the first bytes of a group. */
  static native void read(long reader, int group, byte[] into, int length);

  /** Frees a handle of any kind, if it is still open. */
  static native void close(long handle);
}
