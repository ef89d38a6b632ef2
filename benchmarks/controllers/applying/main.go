// An operator on controller-runtime that applies three children and a status on every pass.
// It prints a parent's name after each pass, and SIGHUP makes it pass over all of them, as a resync does.
//
// With FIELD_REF=true its Deployment has a value that the apiserver fills in, and so does not store as sent.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	apps "k8s.io/client-go/applyconfigurations/apps/v1"
	core "k8s.io/client-go/applyconfigurations/core/v1"
	meta "k8s.io/client-go/applyconfigurations/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"cachesvc/benchmarks/controllers/greeting"
)

const fieldOwner = client.FieldOwner("applying")

type reconciler struct{ client.Client }

func (r reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	parent := &greeting.Greeting{}
	if err := r.Get(ctx, request.NamespacedName, parent); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	for _, child := range childrenOf(parent) {
		if err := r.Apply(ctx, child, fieldOwner, client.ForceOwnership); err != nil {
			return ctrl.Result{}, err
		}
	}
	if err := r.Status().Apply(ctx, statusOf(parent), fieldOwner, client.ForceOwnership); err != nil {
		return ctrl.Result{}, err
	}
	fmt.Println("reconciled", parent.Name)
	return ctrl.Result{}, nil
}

func childrenOf(parent *greeting.Greeting) []runtime.ApplyConfiguration {
	name, namespace := parent.Name, parent.Namespace
	labels := map[string]string{"app": name}
	owner := meta.OwnerReference().
		WithAPIVersion(greeting.Version.String()).WithKind("Greeting").WithName(name).WithUID(parent.UID).
		WithController(true).WithBlockOwnerDeletion(true)
	container := core.Container().WithName("web").WithImage("web:1").
		WithPorts(core.ContainerPort().WithContainerPort(80)).
		WithEnv(core.EnvVar().WithName("MESSAGE").WithValue(parent.Spec.Message))
	if os.Getenv("FIELD_REF") == "true" {
		container.WithEnv(core.EnvVar().WithName("POD").WithValueFrom(
			core.EnvVarSource().WithFieldRef(core.ObjectFieldSelector().WithFieldPath("metadata.name"))))
	}
	return []runtime.ApplyConfiguration{
		core.ConfigMap(name, namespace).WithLabels(labels).WithOwnerReferences(owner).
			WithData(map[string]string{"message": parent.Spec.Message}),
		core.Service(name, namespace).WithLabels(labels).WithOwnerReferences(owner).
			WithSpec(core.ServiceSpec().WithSelector(labels).WithPorts(core.ServicePort().WithPort(80))),
		apps.Deployment(name, namespace).WithLabels(labels).WithOwnerReferences(owner).
			WithSpec(apps.DeploymentSpec().WithReplicas(1).
				WithSelector(meta.LabelSelector().WithMatchLabels(labels)).
				WithTemplate(core.PodTemplateSpec().WithLabels(labels).WithSpec(core.PodSpec().WithContainers(container)))),
	}
}

func statusOf(parent *greeting.Greeting) runtime.ApplyConfiguration {
	return client.ApplyConfigurationFromUnstructured(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": greeting.Version.String(),
		"kind":       "Greeting",
		"metadata":   map[string]any{"name": parent.Name, "namespace": parent.Namespace},
		"status":     map[string]any{"observedGeneration": parent.Generation},
	}})
}

func resyncs(reader client.Reader) source.Source {
	asked, parents := make(chan os.Signal, 1), make(chan event.GenericEvent)
	signal.Notify(asked, syscall.SIGHUP)
	go func() {
		for range asked {
			all := &greeting.GreetingList{}
			greeting.Check(reader.List(context.Background(), all))
			for i := range all.Items {
				parents <- event.GenericEvent{Object: &all.Items[i]}
			}
		}
	}()
	return source.Channel(parents, &handler.EnqueueRequestForObject{})
}

func main() {
	manager, controller := greeting.NewController()
	greeting.Check(appsv1.AddToScheme(manager.GetScheme()))
	greeting.Check(controller.
		Owns(&corev1.Service{}).
		Owns(&appsv1.Deployment{}).
		WatchesRawSource(resyncs(manager.GetClient())).
		Complete(reconciler{manager.GetClient()}))
	greeting.Check(manager.Start(ctrl.SetupSignalHandler()))
}
