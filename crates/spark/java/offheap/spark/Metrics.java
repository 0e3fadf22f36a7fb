package offheap.spark;

import com.codahale.metrics.Gauge;
import com.codahale.metrics.MetricRegistry;
import java.util.List;
import org.apache.spark.metrics.source.Source;

/** One executor's figures, for whichever sinks Spark's metrics go to. */
final class Metrics implements Source {
  /** In the order of {@link Store#figures}. */
  private static final List<String> FIGURES =
      List.of("memoryBytes", "diskBytes", "partitions", "evictions", "damagedReads", "spills");

  private final MetricRegistry registry = new MetricRegistry();

  Metrics(Store store) {
    FIGURES.forEach(name -> add(name, () -> store.figures()[FIGURES.indexOf(name)]));
    add("budgetBytes", store::budget);
    add("hits", () -> store.counts().hits());
    add("recomputes", () -> store.counts().recomputes());
  }

  private void add(String name, Gauge<Long> gauge) {
    registry.register(name, gauge);
  }

  @Override
  public String sourceName() {
    return "offheap";
  }

  @Override
  public MetricRegistry metricRegistry() {
    return registry;
  }
}
