package com.example.greeter;

import io.fabric8.kubernetes.api.model.ConfigMap;
import io.fabric8.kubernetes.api.model.ConfigMapBuilder;
import io.fabric8.kubernetes.api.model.HasMetadata;
import io.fabric8.kubernetes.api.model.ObjectMetaBuilder;
import io.fabric8.kubernetes.client.KubernetesClient;
import io.fabric8.kubernetes.client.informers.cache.ItemStore;
import io.fabric8.kubernetes.client.informers.cache.ReducedStateItemStore;
import io.javaoperatorsdk.operator.api.config.informer.InformerEventSourceConfiguration;
import io.javaoperatorsdk.operator.api.reconciler.Context;
import io.javaoperatorsdk.operator.api.reconciler.EventSourceContext;
import io.javaoperatorsdk.operator.api.reconciler.Reconciler;
import io.javaoperatorsdk.operator.api.reconciler.UpdateControl;
import io.javaoperatorsdk.operator.processing.event.source.EventSource;
import io.javaoperatorsdk.operator.processing.event.source.informer.InformerEventSource;
import java.util.List;

public class GreetingReconciler implements Reconciler<Greeting> {
  static final String NAME = "greeter";
  private static final String MANAGED_BY = "app.kubernetes.io/managed-by";
  /** With OWN_CACHE=true it reads whole objects from its own informers, as the SDK does by default. */
  private static final boolean OWN_CACHE = Boolean.parseBoolean(System.getenv("OWN_CACHE"));

  private final KubernetesClient live;

  GreetingReconciler(KubernetesClient live) {
    this.live = live;
  }

  /** An informer store that keeps only the fields by which the SDK routes events. */
  static <R extends HasMetadata> ItemStore<R> metadataOnly(Class<R> type, KubernetesClient client) {
    if (OWN_CACHE) {
      return null; // The default store.
    }
    return new ReducedStateItemStore<>(
        ReducedStateItemStore.NAME_KEY_STATE, type, client.getKubernetesSerialization(),
        "metadata.uid", "metadata.generation", "metadata.ownerReferences",
        "metadata.finalizers", "metadata.deletionTimestamp");
  }

  @Override
  public List<EventSource<?, Greeting>> prepareEventSources(EventSourceContext<Greeting> context) {
    var configMaps = InformerEventSourceConfiguration.from(ConfigMap.class, Greeting.class)
        .withLabelSelector(MANAGED_BY + "=" + NAME)
        .withItemStore(metadataOnly(ConfigMap.class, context.getClient()))
        .build();
    return List.of(new InformerEventSource<>(configMaps, context));
  }

  /** {@code key} comes from the reduced store and has no spec, so the objects are read from the sidecar. */
  @Override
  public UpdateControl<Greeting> reconcile(Greeting key, Context<Greeting> context) {
    var namespace = key.getMetadata().getNamespace();
    var name = key.getMetadata().getName();
    var cached = context.getClient();

    var current = OWN_CACHE
        ? context.getSecondaryResource(ConfigMap.class).orElse(null)
        : cached.configMaps().inNamespace(namespace).withName(name).get();
    // The ConfigMap may be gone because its owner is, which the cache may not know yet.
    var source = current == null ? live : cached;
    var greeting = OWN_CACHE && current != null
        ? key
        : source.resources(Greeting.class).inNamespace(namespace).withName(name).get();
    if (greeting == null) {
      return UpdateControl.noUpdate();
    }

    var message = greeting.getSpec().message();
    if (current == null || !message.equals(current.getData().get("message"))) {
      var desired = new ConfigMapBuilder()
          .withNewMetadata().withNamespace(namespace).withName(name).addToLabels(MANAGED_BY, NAME).endMetadata()
          .addToData("message", message)
          .build();
      desired.addOwnerReference(greeting).setController(true);
      cached.resource(desired).fieldManager(NAME).forceConflicts().serverSideApply();
    }

    var status = new Greeting.Status(greeting.getMetadata().getGeneration());
    if (status.equals(greeting.getStatus())) {
      return UpdateControl.noUpdate();
    }
    var patch = new Greeting();
    patch.setMetadata(new ObjectMetaBuilder().withNamespace(namespace).withName(name).build());
    patch.setStatus(status);
    return UpdateControl.patchStatus(patch);
  }
}
