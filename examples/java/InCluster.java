import io.fabric8.kubernetes.api.model.ConfigMap;
import io.fabric8.kubernetes.client.KubernetesClientBuilder;
import io.fabric8.kubernetes.client.KubernetesClientException;
import io.fabric8.kubernetes.client.informers.ResourceEventHandler;

/** A fabric8 program that knows nothing of cachesvc. It watches one ConfigMap, and reads it each second. */
public class InCluster {
  public static void main(String[] args) throws InterruptedException {
    var configMap = new KubernetesClientBuilder().build().configMaps().withName(args[0]);

    configMap.inform(
        new ResourceEventHandler<ConfigMap>() {
          @Override
          public void onAdd(ConfigMap added) {
            show("watched", added);
          }

          @Override
          public void onUpdate(ConfigMap old, ConfigMap updated) {
            show("watched", updated);
          }

          @Override
          public void onDelete(ConfigMap deleted, boolean finalStateUnknown) {}
        });

    while (true) {
      try {
        show("read", configMap.require());
      } catch (KubernetesClientException error) {
        System.out.println("failed " + error.getMessage());
      }
      Thread.sleep(1000);
    }
  }

  private static void show(String how, ConfigMap found) {
    System.out.println(how + " " + found.getData().get("message"));
  }
}
