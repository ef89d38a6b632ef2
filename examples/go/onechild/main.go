// Command onechild knows nothing of cachesvc. It gives each Greeting one ConfigMap with a generated name, and
// judges by its own informers alone, as the ReplicaSet controller does.
package main

import (
	"context"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

type reconciler struct {
	client.Client
	// The owners whose new child the informer has yet to show.
	expected map[types.UID]bool
}

func newGreeting() *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Greeting"}}
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	owner, children := newGreeting(), &corev1.ConfigMapList{}
	if err := r.Get(ctx, request.NamespacedName, owner); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	labels := client.MatchingLabels{"owner": owner.GetName()}
	if err := r.List(ctx, children, client.InNamespace(request.Namespace), labels); err != nil {
		return ctrl.Result{}, err
	}

	if len(children.Items) > 0 {
		delete(r.expected, owner.GetUID())
	} else if !r.expected[owner.GetUID()] {
		child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Namespace:       request.Namespace,
			GenerateName:    request.Name + "-",
			Labels:          labels,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GroupVersionKind())},
		}}
		if err := r.Create(ctx, child); err != nil {
			return ctrl.Result{}, err
		}
		r.expected[owner.GetUID()] = true
	}

	patch := client.MergeFrom(owner.DeepCopy())
	owner.Object["status"] = map[string]any{"observedGeneration": owner.GetGeneration()}
	return ctrl.Result{}, r.Status().Patch(ctx, owner, patch)
}

func main() {
	ctrl.SetLogger(zap.New())
	manager, err := ctrl.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{
		Metrics: metrics.Options{BindAddress: "0"},
		Client:  client.Options{Cache: &client.CacheOptions{Unstructured: true}},
	})
	if err == nil {
		err = ctrl.NewControllerManagedBy(manager).For(newGreeting()).Owns(&corev1.ConfigMap{}).
			Complete(&reconciler{manager.GetClient(), map[types.UID]bool{}})
	}
	if err == nil {
		err = manager.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		log.Fatal(err)
	}
}
