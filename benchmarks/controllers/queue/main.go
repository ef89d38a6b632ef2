// The benchmark's controller on a queue, with only Go's standard library.
package main

import "cachesvc/benchmarks/controllers/worker"

type object = worker.Object

const mergePatch = "merge-patch+json"

func write(c worker.Claim) (err error) {
	if c.Gone {
		return nil
	}
	greeting, root := c.Object, "/cachesvc/claimed/"+c.ID
	children := root + "/api/v1/namespaces/" + c.Namespace + "/configmaps"
	var child *struct{ Data struct{ Message string } }
	if err = worker.Call("GET", children+"/"+c.Name, "json", nil, &child); err != nil {
		return err
	}
	data := object{"message": greeting.Spec.Message}
	if child == nil {
		owner := object{
			"apiVersion": "example.com/v1", "kind": "Greeting", "name": c.Name, "uid": greeting.Metadata.UID,
			"controller": true, "blockOwnerDeletion": true,
		}
		metadata := object{"name": c.Name, "ownerReferences": []object{owner}}
		err = worker.Call("POST", children, "json", object{"metadata": metadata, "data": data}, nil)
	} else if child.Data.Message != greeting.Spec.Message {
		err = worker.Call("PATCH", children+"/"+c.Name, mergePatch, object{"data": data}, nil)
	}
	if err == nil && greeting.Status.ObservedGeneration != greeting.Metadata.Generation {
		path := root + "/apis/example.com/v1/namespaces/" + c.Namespace + "/greetings/" + c.Name + "/status"
		status := object{"observedGeneration": greeting.Metadata.Generation}
		err = worker.Call("PATCH", path, mergePatch, object{"status": status}, nil)
	}
	return err
}

func reconcile(c worker.Claim) object {
	if err := write(c); err != nil {
		return object{"error": err.Error()}
	}
	return nil
}

func main() {
	worker.Run(reconcile, func(worker.Claim) {})
}
