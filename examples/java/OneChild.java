import com.example.greeter.Greeting;
import io.fabric8.kubernetes.api.model.ConfigMap;
import io.fabric8.kubernetes.api.model.ConfigMapBuilder;
import io.fabric8.kubernetes.api.model.ObjectMetaBuilder;
import io.javaoperatorsdk.operator.Operator;
import io.javaoperatorsdk.operator.api.config.informer.InformerEventSourceConfiguration;
import io.javaoperatorsdk.operator.api.reconciler.Context;
import io.javaoperatorsdk.operator.api.reconciler.EventSourceContext;
import io.javaoperatorsdk.operator.api.reconciler.Reconciler;
import io.javaoperatorsdk.operator.api.reconciler.UpdateControl;
import io.javaoperatorsdk.operator.processing.event.source.EventSource;
import io.javaoperatorsdk.operator.processing.event.source.informer.InformerEventSource;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;

/**
 * A fabric8 controller that knows nothing of cachesvc. It gives each Greeting one ConfigMap with a generated name,
 * and judges by its own informers alone, as the ReplicaSet controller does.
 */
public class OneChild implements Reconciler<Greeting> {
  /** The owners whose new child the informer has yet to show. */
  private final Set<String> expected = ConcurrentHashMap.newKeySet();

  public static void main(String[] args) {
    var operator = new Operator();
    operator.register(new OneChild());
    operator.start();
  }

  @Override
  public List<EventSource<?, Greeting>> prepareEventSources(EventSourceContext<Greeting> context) {
    var children = InformerEventSourceConfiguration.from(ConfigMap.class, Greeting.class).build();
    return List.of(new InformerEventSource<>(children, context));
  }

  @Override
  public UpdateControl<Greeting> reconcile(Greeting owner, Context<Greeting> context) {
    var metadata = owner.getMetadata();
    if (!context.getSecondaryResources(ConfigMap.class).isEmpty()) {
      expected.remove(metadata.getUid());
    } else if (!expected.contains(metadata.getUid())) {
      var child = new ConfigMapBuilder().withNewMetadata()
          .withNamespace(metadata.getNamespace()).withGenerateName(metadata.getName() + "-")
          .addToLabels("owner", metadata.getName())
          .endMetadata().build();
      child.addOwnerReference(owner).setController(true);
      context.getClient().resource(child).create();
      expected.add(metadata.getUid());
    }

    var patch = new Greeting();
    patch.setMetadata(new ObjectMetaBuilder().withNamespace(metadata.getNamespace()).withName(metadata.getName()).build());
    patch.setStatus(new Greeting.Status(metadata.getGeneration()));
    return UpdateControl.patchStatus(patch);
  }
}
