// Command greeter is a controller-runtime controller that keeps its objects in cachesvc.
package main

import (
	"flag"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// controller-runtime's default is :8080, where the sidecar listens.
var metricsAddress = flag.String("metrics-bind-address", ":8082", "where to serve the controller's metrics")

// With OWN_CACHE=true it reads whole objects from its own informers, as controller-runtime does by default.
var ownCache = os.Getenv("OWN_CACHE") == "true"

func main() {
	flag.Parse()
	ctrl.SetLogger(zap.New())
	if err := run(); err != nil {
		ctrl.Log.Error(err, "exiting")
		os.Exit(1)
	}
}

func run() error {
	scheme := runtime.NewScheme()
	addGreeting(scheme)
	if err := corev1.AddToScheme(scheme); err != nil {
		return err
	}

	cached := ctrl.GetConfigOrDie()
	live := rest.CopyConfig(cached)
	live.Host += "/cachesvc/live"

	manager, err := ctrl.NewManager(cached, ctrl.Options{
		Scheme:  scheme,
		Metrics: metrics.Options{BindAddress: *metricsAddress},

		// Get and List go to the sidecar. By default each would start an informer in this process.
		NewClient: func(config *rest.Config, options client.Options) (client.Client, error) {
			if !ownCache {
				options.Cache = nil
			}
			return client.New(config, options)
		},
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.ConfigMap{}: {Label: labels.SelectorFromSet(labels.Set{managedBy: name})},
			},
		},

		LeaderElection:                true,
		LeaderElectionID:              name,
		LeaderElectionNamespace:       os.Getenv("LEASE_NAMESPACE"), // Empty means the pod's own.
		LeaderElectionReleaseOnCancel: true,
		// Renewals pass through the sidecar, so the lease has to outlast its restart.
		LeaseDuration: new(60 * time.Second),
		RenewDeadline: new(40 * time.Second),
	})
	if err != nil {
		return err
	}

	// manager.GetAPIReader() shares the cached URL, so it is not live here.
	liveReader, err := client.New(live, client.Options{Scheme: scheme, Mapper: manager.GetRESTMapper()})
	if err != nil {
		return err
	}

	// The watches only trigger reconciles, so their informers need no more than metadata.
	projection := builder.OnlyMetadata
	if ownCache {
		projection = 0 // The builder's default, which has no exported name.
	}
	err = ctrl.NewControllerManagedBy(manager).
		For(&Greeting{}, projection).
		Owns(&corev1.ConfigMap{}, projection).
		Complete(&reconciler{Client: manager.GetClient(), live: liveReader})
	if err != nil {
		return err
	}
	return manager.Start(ctrl.SetupSignalHandler())
}
