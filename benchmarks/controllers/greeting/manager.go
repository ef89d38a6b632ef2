package greeting

import (
	"log"
	"os"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
)

// NewController begins a controller of Greetings that own ConfigMaps.
// NAMESPACE is its scope, and WORKERS its concurrency.
func NewController() (ctrl.Manager, *builder.Builder) {
	ctrl.SetLogger(zap.New())
	workers, err := strconv.Atoi(os.Getenv("WORKERS"))
	Check(err)
	scheme := runtime.NewScheme()
	addToScheme(scheme)
	Check(corev1.AddToScheme(scheme))

	config := ctrl.GetConfigOrDie()
	config.QPS = -1 // No client-side rate limit.
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:  scheme,
		Metrics: metrics.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{os.Getenv("NAMESPACE"): {}}},
	})
	Check(err)
	return manager, ctrl.NewControllerManagedBy(manager).
		For(&Greeting{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.ConfigMap{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers})
}

// Check ends the program, as any failure voids the measurement.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
