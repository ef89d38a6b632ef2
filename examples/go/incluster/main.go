// A client-go program that knows nothing of cachesvc. It watches one ConfigMap, and reads it each second.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

func main() {
	ctx, name := context.Background(), os.Args[1]
	config, err := rest.InClusterConfig()
	if err != nil {
		log.Fatal(err)
	}
	namespace, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	if err != nil {
		log.Fatal(err)
	}
	core := kubernetes.NewForConfigOrDie(config).CoreV1()

	byName := fields.OneTermEqualSelector("metadata.name", name)
	show := func(object any) { fmt.Println("watched", object.(*corev1.ConfigMap).Data["message"]) }
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(core.RESTClient(), "configmaps", string(namespace), byName),
		ObjectType:    &corev1.ConfigMap{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: show, UpdateFunc: func(_, object any) { show(object) }},
	})
	go informer.RunWithContext(ctx)

	for range time.Tick(time.Second) {
		if found, err := core.ConfigMaps(string(namespace)).Get(ctx, name, metav1.GetOptions{}); err != nil {
			fmt.Println("failed", err)
		} else {
			fmt.Println("read", found.Data["message"])
		}
	}
}
