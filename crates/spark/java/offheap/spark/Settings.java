package offheap.spark;

import java.util.List;
import java.util.Locale;
import org.apache.spark.SparkConf;
import org.apache.spark.network.util.JavaUtils;
import org.apache.spark.sql.internal.SQLConf;

/** The application's settings. {@code directory} is null for Spark's own local directory. */
record Settings(long budget, String directory, long diskQuota, String compression) {
  private static final String PREFIX = "spark.sql.cache.offheap.";
  private static final List<String> NAMES = List.of("budget", "directory", "diskQuota", "compression");
  private static final List<String> COMPRESSIONS = List.of("columns", "none", "lz4", "zstd");
  private static final long SMALLEST_BUDGET = 1 << 20;

  static Settings of(SparkConf conf) {
    for (var setting : conf.getAllWithPrefix(PREFIX)) {
      if (!NAMES.contains(setting._1())) {
        throw invalid(setting._1(), "is not a setting; offheap has " + NAMES);
      }
    }
    long budget = bytes(conf, "budget", 1 << 30);
    if (budget < SMALLEST_BUDGET) {
      throw invalid("budget", "is " + budget + " bytes, and must be at least 1m");
    }
    String compression = conf.get(PREFIX + "compression", "columns").trim().toLowerCase(Locale.ROOT);
    if (!COMPRESSIONS.contains(compression)) {
      throw invalid("compression", "is '" + compression + "', and must be one of " + COMPRESSIONS);
    }
    String directory = conf.contains(PREFIX + "directory") ? conf.get(PREFIX + "directory") : null;
    return new Settings(budget, directory, bytes(conf, "diskQuota", Long.MAX_VALUE), compression);
  }

  /** Executors have one store for all sessions, so a session's own value would silently do nothing. */
  static void refuseChanges(SparkConf application, SQLConf session) {
    for (var setting : ScalaCollections.toList(session.getAllConfs())) {
      String key = setting._1();
      if (key.startsWith(PREFIX) && !(application.contains(key) && application.get(key).equals(setting._2()))) {
        throw new IllegalArgumentException(key + " must be set when the application starts, as with --conf");
      }
    }
  }

  private static long bytes(SparkConf conf, String name, long otherwise) {
    try {
      return conf.contains(PREFIX + name) ? JavaUtils.byteStringAsBytes(conf.get(PREFIX + name)) : otherwise;
    } catch (IllegalArgumentException e) {
      throw invalid(name, "is '" + conf.get(PREFIX + name) + "', and must be a size such as 512m or 4g");
    }
  }

  private static IllegalArgumentException invalid(String name, String reason) {
    return new IllegalArgumentException(PREFIX + name + " " + reason);
  }
}
