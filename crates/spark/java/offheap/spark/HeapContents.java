package offheap.spark;

import java.util.Iterator;
import java.util.List;

/** Packed rows on their way to or from a place where Spark keeps the bytes itself. */
record HeapContents(List<byte[]> all) implements Contents {
  @Override
  public Sources open(boolean checksFirst) {
    Iterator<byte[]> rest = all.iterator();
    return cursor -> {
      if (!rest.hasNext()) return false;
      Native.startPack(cursor, rest.next());
      return true;
    };
  }

  @Override
  public Packs packs() {
    Iterator<byte[]> rest = all.iterator();
    return () -> rest.hasNext() ? rest.next() : null;
  }

  @Override
  public long heapBytes() {
    return all.stream().mapToLong(pack -> pack.length).sum();
  }
}
