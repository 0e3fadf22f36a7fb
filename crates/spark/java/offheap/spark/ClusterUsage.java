package offheap.spark;

import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.UnaryOperator;
import org.apache.spark.SparkContext;
import org.apache.spark.SparkEnv;
import org.apache.spark.rpc.RpcCallContext;
import org.apache.spark.rpc.RpcEndpoint;
import org.apache.spark.rpc.RpcEndpointRef;
import org.apache.spark.rpc.RpcEnv;
import org.apache.spark.scheduler.SparkListener;
import org.apache.spark.scheduler.SparkListenerExecutorRemoved;
import org.apache.spark.scheduler.SparkListenerUnpersistRDD;
import org.apache.spark.util.RpcUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.PartialFunction;
import scala.Tuple2;
import scala.reflect.ClassTag;
import scala.runtime.AbstractPartialFunction;
import scala.runtime.BoxedUnit;

/**
 * The driver's line to each executor's store. It uses Spark's own RPC, because a job is not sure to reach every
 * executor. The messages have none of this jar's classes, which Spark's RPC threads may be unable to load.
 */
final class ClusterUsage extends SparkListener {
  private static final Logger LOG = LoggerFactory.getLogger(ClusterUsage.class);
  private static final String DRIVER = "offheap-driver";
  private static final String FIGURES = "figures";
  private static final ClassTag<Object> ANY = ClassTag.apply(Object.class);
  private static ClusterUsage current;

  private final String application;
  private final Map<String, RpcEndpointRef> stores = new ConcurrentHashMap<>();

  private ClusterUsage(String application) {
    this.application = application;
  }

  /** On the driver. It must have been called before an executor opens its store. */
  static synchronized ClusterUsage of(SparkContext context) {
    String application = context.applicationId() + " " + System.identityHashCode(context);
    if (current == null || !current.application.equals(application)) {
      var usage = new ClusterUsage(application);
      serve(context.env(), DRIVER, message -> {
        var store = (Tuple2<?, ?>) message;
        usage.stores.put((String) store._1(), (RpcEndpointRef) store._2());
        return true;
      });
      context.addSparkListener(usage);
      current = usage;
    }
    return current;
  }

  /** On an executor. */
  static RpcEndpointRef answerFor(SparkEnv env, Store store) {
    return serve(env, "offheap-store", message -> {
      if (message.equals(FIGURES)) return store.figuresByTable();
      store.forget((Integer) message);
      return true;
    });
  }

  /** Tells the driver of an executor's store, and says whether that worked. No task should fail for it. */
  static boolean join(SparkEnv env, RpcEndpointRef store) {
    try {
      RpcUtils.makeDriverRef(DRIVER, env.conf(), env.rpcEnv()).askSync(new Tuple2<>(env.executorId(), store), ANY);
      return true;
    } catch (Exception e) {
      if (e instanceof InterruptedException) Thread.currentThread().interrupt();
      LOG.warn("The driver has not been told of this executor's offheap store: {}", e.toString());
      return false;
    }
  }

  /** What {@link Store#figuresByTable} gives on each executor. One that does not answer is left out. */
  Map<String, long[][]> figures() {
    Map<String, long[][]> figures = new TreeMap<>();
    stores.forEach((executor, store) -> {
      try {
        figures.put(executor, (long[][]) store.askSync(FIGURES, ANY));
      } catch (Exception e) {
        LOG.warn("Executor {} did not say what its offheap store holds: {}", executor, e.toString());
      }
    });
    return figures;
  }

  @Override
  public void onExecutorRemoved(SparkListenerExecutorRemoved event) {
    stores.remove(event.executorId());
  }

  @Override
  public void onUnpersistRDD(SparkListenerUnpersistRDD event) {
    stores.values().forEach(store -> store.ask(event.rddId(), ANY));
  }

  private static RpcEndpointRef serve(SparkEnv env, String name, UnaryOperator<Object> answer) {
    RpcEnv rpc = env.rpcEnv();
    return rpc.setupEndpoint(name, new RpcEndpoint() {
      @Override
      public RpcEnv rpcEnv() {
        return rpc;
      }

      @Override
      public PartialFunction<Object, BoxedUnit> receiveAndReply(RpcCallContext call) {
        return new AbstractPartialFunction<>() {
          @Override
          public boolean isDefinedAt(Object message) {
            return true;
          }

          @Override
          public BoxedUnit apply(Object message) {
            call.reply(answer.apply(message));
            return BoxedUnit.UNIT;
          }
        };
      }
    });
  }
}
