package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	name      = "greeter"
	managedBy = "app.kubernetes.io/managed-by"
)

type reconciler struct {
	client.Client
	live client.Reader
}

func (r *reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	greeting := &Greeting{}
	if err := r.Get(ctx, request.NamespacedName, greeting); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}

	configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: request.Namespace, Name: request.Name}}
	_, err := ctrl.CreateOrUpdate(ctx, r.Client, configMap, func() error {
		if configMap.UID == "" {
			// The ConfigMap may be gone because its owner is, which the cache may not know yet.
			if err := r.live.Get(ctx, request.NamespacedName, greeting); err != nil {
				return err
			}
		}
		metav1.SetMetaDataLabel(&configMap.ObjectMeta, managedBy, name)
		configMap.Data = map[string]string{"message": greeting.Spec.Message}
		return ctrl.SetControllerReference(greeting, configMap, r.Scheme())
	})
	if err == nil && greeting.Status.ObservedGeneration != greeting.Generation {
		greeting.Status.ObservedGeneration = greeting.Generation
		err = r.Status().Update(ctx, greeting)
	}
	return ctrl.Result{}, client.IgnoreNotFound(err)
}
