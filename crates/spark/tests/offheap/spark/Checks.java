package offheap.spark;

import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;

/** Runs each public method of the suites. The arguments are the spill directory and a seed. */
public final class Checks {
  private Checks() {}

  public static void main(String[] arguments) throws Exception {
    var rig = new Rig(Path.of(arguments[0]));
    long seed = Long.parseLong(arguments[1]);
    var storage = new StorageChecks(rig);
    var types = new TypeChecks(rig, seed);
    boolean isFirstRun = !rig.isCluster && !rig.context.getConf().get("spark.serializer").contains("Kryo");
    List<Object> suites = rig.isCluster ? List.of(types, storage, new ClusterChecks(rig))
        : isFirstRun ? List.of(types, storage, new ScanChecks(rig), new ErrorChecks(rig), new LossChecks(rig))
        : List.of(types, storage);
    try {
      for (Object suite : suites) {
        for (Method check : Arrays.stream(suite.getClass().getDeclaredMethods())
            .sorted(Comparator.comparing(Method::getName)).toList()) {
          if (!Modifier.isPublic(check.getModifiers())) continue;
          long started = System.nanoTime();
          check.invoke(suite);
          System.out.printf("ok %5.1f s  %s%n", (System.nanoTime() - started) / 1e9, check.getName());
        }
      }
    } finally {
      rig.spark.stop();
    }
  }
}
