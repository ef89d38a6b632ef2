// The benchmark's controller on a queue, with only Go's standard library.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
)

type object = map[string]any

type claim struct {
	ID, Namespace, Name string
	Gone                bool
	Object              struct {
		Metadata struct {
			UID        string
			Generation int64
		}
		Spec   struct{ Message string }
		Status struct{ ObservedGeneration int64 }
	}
}

const mergePatch = "merge-patch+json"

var sidecar = os.Getenv("CACHESVC_URL")

func reconcile(c claim) (err error) {
	if c.Gone {
		return nil
	}
	greeting, root := c.Object, "/cachesvc/claimed/"+c.ID
	children := root + "/api/v1/namespaces/" + c.Namespace + "/configmaps"
	var child *struct{ Data struct{ Message string } }
	if err = call("GET", children+"/"+c.Name, "json", nil, &child); err != nil {
		return err
	}
	data := object{"message": greeting.Spec.Message}
	if child == nil {
		owner := object{
			"apiVersion": "example.com/v1", "kind": "Greeting", "name": c.Name, "uid": greeting.Metadata.UID,
			"controller": true, "blockOwnerDeletion": true,
		}
		metadata := object{"name": c.Name, "ownerReferences": []object{owner}}
		err = call("POST", children, "json", object{"metadata": metadata, "data": data}, nil)
	} else if child.Data.Message != greeting.Spec.Message {
		err = call("PATCH", children+"/"+c.Name, mergePatch, object{"data": data}, nil)
	}
	if err == nil && greeting.Status.ObservedGeneration != greeting.Metadata.Generation {
		path := root + "/apis/example.com/v1/namespaces/" + c.Namespace + "/greetings/" + c.Name + "/status"
		status := object{"observedGeneration": greeting.Metadata.Generation}
		err = call("PATCH", path, mergePatch, object{"status": status}, nil)
	}
	return err
}

func call(method, path, media string, body object, answer any) error {
	var encoded bytes.Buffer
	if body != nil {
		check(json.NewEncoder(&encoded).Encode(body))
	}
	request, err := http.NewRequest(method, sidecar+path, &encoded)
	check(err)
	request.Header.Set("Content-Type", "application/"+media)
	response, err := http.DefaultClient.Do(request)
	check(err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	check(err)
	if method == "GET" && response.StatusCode == http.StatusNotFound {
		return nil
	}
	if response.StatusCode >= 300 {
		return fmt.Errorf("%s %s: %s %.500s", method, path, response.Status, content)
	}
	if answer == nil || len(content) == 0 {
		return nil
	}
	return json.Unmarshal(content, answer)
}

func work() {
	for {
		var c claim
		if check(call("POST", "/cachesvc/v1/queues/greetings/next", "json", nil, &c)); c.ID == "" {
			continue
		}
		var result object
		if err := reconcile(c); err != nil {
			result = object{"error": err.Error()}
		}
		check(call("POST", "/cachesvc/v1/claims/"+c.ID+"/done", "json", result, nil))
	}
}

func main() {
	workers, err := strconv.Atoi(os.Getenv("WORKERS"))
	check(err)
	http.DefaultClient.Transport = &http.Transport{MaxIdleConnsPerHost: workers, DisableCompression: true}
	for range workers {
		go work()
	}
	select {}
}

// A sidecar that fails voids the measurement, so this worker does not wait for it to come back.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
