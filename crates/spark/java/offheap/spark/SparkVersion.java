package offheap.spark;

import java.util.List;
import java.util.ResourceBundle;

/** Which Spark this jar is for. On another, Spark would call methods that it lacks, or would not call it at all. */
final class SparkVersion {
  private SparkVersion() {}

  static void check() {
    check(org.apache.spark.package$.MODULE$.SPARK_VERSION(), scala.util.Properties.versionNumberString());
  }

  static boolean is(String line) {
    return org.apache.spark.package$.MODULE$.SPARK_VERSION().startsWith(line + ".");
  }

  static void check(String spark, String scala) {
    // The build script writes this file.
    ResourceBundle built = ResourceBundle.getBundle("offheap.spark.versions");
    List<String> lines = List.of(built.getString("spark").split(" "));
    if (lines.stream().noneMatch(line -> spark.startsWith(line + ".")) || !scala.startsWith(built.getString("scala"))) {
      throw new IllegalStateException(("this offheap jar is for Spark %s with Scala %s, and this is Spark %s with "
          + "Scala %s; use offheap-spark-3.5.jar for Spark 3.5, and offheap-spark.jar for Spark 4.0 to 4.3")
          .formatted(String.join(", ", lines), built.getString("scala"), spark, scala));
    }
  }
}
