// The operator of ../applying as a function on a queue, with only Go's standard library.
// It too prints a parent's name after each pass.
package main

import (
	"flag"
	"fmt"

	"cachesvc/benchmarks/controllers/worker"
)

type object = worker.Object

var oneChild = flag.Bool("one-child", false, "want only the ConfigMap, as ../runtime does")

func reconcile(c worker.Claim) object {
	labels, message := object{"app": c.Name}, c.Object.Spec.Message
	metadata := object{"name": c.Name, "labels": labels}
	container := object{
		"name": "web", "image": "web:1",
		"ports": []object{{"containerPort": 80}},
		"env":   []object{{"name": "MESSAGE", "value": message}},
	}
	service := object{"selector": labels, "ports": []object{{"port": 80}}}
	deployment := object{
		"replicas": 1,
		"selector": object{"matchLabels": labels},
		"template": object{"metadata": object{"labels": labels}, "spec": object{"containers": []object{container}}},
	}
	children := []object{
		{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": object{"message": message}},
		{"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
		{"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
	}
	if *oneChild {
		children = children[:1]
	}
	return object{"children": children, "status": object{"observedGeneration": c.Object.Metadata.Generation}}
}

func main() {
	flag.Parse()
	worker.Run(reconcile, func(c worker.Claim) { fmt.Println("reconciled", c.Name) })
}
