// The benchmark's controller on controller-runtime, with its own cache and no sidecar.
package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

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
	manager, controller := greeting.NewController()
	greeting.Check(controller.Complete(reconciler{manager.GetClient()}))
	greeting.Check(manager.Start(ctrl.SetupSignalHandler()))
}
