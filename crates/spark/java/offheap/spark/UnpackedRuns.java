package offheap.spark;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.function.Supplier;

/** The runs of some packs, and then those of another source. */
final class UnpackedRuns extends Runs {
  private final Deque<Long> unpacked = new ArrayDeque<>();
  private final Runs rest;
  private Supplier<byte[]> packs;

  /** {@code packs} gives null at its end. {@code rest} may be null. */
  UnpackedRuns(String ddl, Supplier<byte[]> packs, Runs rest) {
    super(ddl);
    this.packs = packs;
    this.rest = rest;
  }

  @Override
  long compute() {
    while (unpacked.isEmpty() && packs != null) {
      byte[] pack = packs.get();
      if (pack == null) {
        packs = null;
      } else {
        for (long run : Native.unpack(schema, pack)) unpacked.add(run);
      }
    }
    return !unpacked.isEmpty() ? unpacked.remove() : rest != null && rest.hasNext() ? rest.take() : 0;
  }

  @Override
  public void close() {
    super.close();
    unpacked.forEach(Native::close);
  }
}
