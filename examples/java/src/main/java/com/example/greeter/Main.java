package com.example.greeter;

import io.fabric8.kubernetes.client.Config;
import io.fabric8.kubernetes.client.KubernetesClientBuilder;
import io.javaoperatorsdk.operator.Operator;
import io.javaoperatorsdk.operator.api.config.LeaderElectionConfigurationBuilder;
import java.time.Duration;

/** A Java Operator SDK controller that keeps its objects in cachesvc. */
public class Main {
  public static void main(String[] args) {
    var cached = new KubernetesClientBuilder().build();
    var live = new KubernetesClientBuilder().withConfig(Config.autoConfigure("live")).build();

    var election = LeaderElectionConfigurationBuilder.aLeaderElectionConfiguration(GreetingReconciler.NAME)
        .withLeaseNamespace(System.getenv("LEASE_NAMESPACE"))
        // Renewals pass through the sidecar, so the lease has to outlast its restart.
        .withLeaseDuration(Duration.ofSeconds(60))
        .withRenewDeadline(Duration.ofSeconds(40))
        .build();

    var operator = new Operator(o -> o.withKubernetesClient(cached).withLeaderElectionConfiguration(election));
    operator.register(
        new GreetingReconciler(live),
        controller -> controller.withItemStore(GreetingReconciler.metadataOnly(Greeting.class, cached)));
    operator.start();
  }
}
