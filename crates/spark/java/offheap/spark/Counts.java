package offheap.spark;

import java.util.BitSet;
import java.util.HashMap;
import java.util.Map;

/** One executor's hits and recomputes. The store cannot count them: to it, each copy of a partition is new. */
final class Counts {
  private final Map<Integer, Table> tables = new HashMap<>();
  private long allHits;
  private long allRecomputes;

  private static final class Table {
    final BitSet computed = new BitSet();
    long hits;
    long recomputes;
    boolean wasRefused;
  }

  synchronized void addTable(int rdd) {
    table(rdd);
  }

  synchronized void addHit(int rdd) {
    table(rdd).hits++;
    allHits++;
  }

  synchronized void addComputation(int rdd, int partition) {
    Table table = table(rdd);
    if (table.computed.get(partition)) {
      table.recomputes++;
      allRecomputes++;
    }
    table.computed.set(partition);
  }

  /** Notes that a partition found no room, and says whether it is the table's first. */
  synchronized boolean addRefusal(int rdd) {
    boolean isFirst = !table(rdd).wasRefused;
    table(rdd).wasRefused = true;
    return isFirst;
  }

  synchronized void forget(int rdd) {
    tables.remove(rdd);
  }

  synchronized int[] rdds() {
    return tables.keySet().stream().mapToInt(rdd -> rdd).toArray();
  }

  synchronized long hits(int rdd) {
    return tables.getOrDefault(rdd, new Table()).hits;
  }

  synchronized long recomputes(int rdd) {
    return tables.getOrDefault(rdd, new Table()).recomputes;
  }

  synchronized long hits() {
    return allHits;
  }

  synchronized long recomputes() {
    return allRecomputes;
  }

  private Table table(int rdd) {
    return tables.computeIfAbsent(rdd, absent -> new Table());
  }
}
