package main

import (
	"context"
	"runtime"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

type informerSettings struct {
	Endpoint  endpoint
	Typed     bool
	Namespace string
}

// informer syncs a client-go informer on pods, then holds them until its input closes.
func informer(s informerSettings) {
	config := &rest.Config{
		Host:            s.Endpoint.URL,
		BearerToken:     s.Endpoint.Token,
		TLSClientConfig: rest.TLSClientConfig{CAFile: s.Endpoint.CAFile},
		// On loopback gzip would only slow the baseline.
		DisableCompression: true,
	}
	indexers := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	var pods cache.SharedIndexInformer
	if s.Typed {
		// As controller-runtime and kube-controller-manager do.
		config.ContentType = "application/vnd.kubernetes.protobuf"
		pods = coreinformers.NewPodInformer(kubernetes.NewForConfigOrDie(config), s.Namespace, 0, indexers)
	} else {
		resource := corev1.SchemeGroupVersion.WithResource("pods")
		pods = dynamicinformer.NewFilteredDynamicInformer(
			dynamic.NewForConfigOrDie(config), resource, s.Namespace, 0, indexers, func(*metav1.ListOptions) {},
		).Informer()
	}
	start := time.Now()
	go pods.RunWithContext(context.Background())
	// WaitForCacheSync polls only every 100 ms.
	for !pods.HasSynced() {
		if time.Since(start) > timeLimit {
			fail("the informer did not sync")
		}
		time.Sleep(2 * time.Millisecond)
	}
	took := time.Since(start)
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	report(result{"seconds": took.Seconds(), "objects": len(pods.GetStore().ListKeys()), "heap": memory.HeapAlloc})
	waitForEndOfInput()
}
