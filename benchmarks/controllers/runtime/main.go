// The benchmark's controller on controller-runtime, with its own cache and no sidecar.
package main

import (
	"context"
	"log"
	"os"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"cachesvc/benchmarks/controllers/greeting"
)

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	parent := &greeting.Greeting{}
	if err := r.Get(ctx, request.NamespacedName, parent); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Name: request.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, child, func() error {
		child.Data = map[string]string{"message": parent.Spec.Message}
		return ctrl.SetControllerReference(parent, child, r.Scheme())
	})
	if err == nil && parent.Status.ObservedGeneration != parent.Generation {
		patch := client.MergeFrom(parent.DeepCopyObject().(*greeting.Greeting))
		parent.Status.ObservedGeneration = parent.Generation
		err = r.Status().Patch(ctx, parent, patch)
	}
	return ctrl.Result{}, err
}

func main() {
	ctrl.SetLogger(zap.New())
	workers, err := strconv.Atoi(os.Getenv("WORKERS"))
	check(err)
	scheme := runtime.NewScheme()
	greeting.AddToScheme(scheme)
	check(corev1.AddToScheme(scheme))

	config := ctrl.GetConfigOrDie()
	config.QPS = -1 // No client-side rate limit.
	manager, err := ctrl.NewManager(config, ctrl.Options{
		Scheme:  scheme,
		Metrics: metrics.Options{BindAddress: "0"},
		Cache:   cache.Options{DefaultNamespaces: map[string]cache.Config{os.Getenv("NAMESPACE"): {}}},
	})
	check(err)
	check(ctrl.NewControllerManagedBy(manager).
		For(&greeting.Greeting{}, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Owns(&corev1.ConfigMap{}).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(reconciler{manager.GetClient()}))
	check(manager.Start(ctrl.SetupSignalHandler()))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
