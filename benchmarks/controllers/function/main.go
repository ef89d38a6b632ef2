// The operator of ../applying as a function on a queue, with only Go's standard library.
// It too prints a parent's name after each pass.
package main

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strconv"
)

type object = map[string]any

type claim struct {
	ID, Name string
	Object   struct {
		Metadata struct{ Generation int64 }
		Spec     struct{ Message string }
	}
}

var oneChild = flag.Bool("one-child", false, "want only the ConfigMap, as ../runtime does")

func reconcile(c claim) object {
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

func post(path string, body object) []byte {
	var encoded bytes.Buffer
	if body != nil {
		check(json.NewEncoder(&encoded).Encode(body))
	}
	response, err := http.Post(os.Getenv("CACHESVC_URL")+"/cachesvc/v1"+path, "application/json", &encoded)
	check(err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	check(err)
	if response.StatusCode >= 300 {
		log.Fatalf("%s: %s %.500s", path, response.Status, content)
	}
	return content
}

func work() {
	for {
		if content := post("/queues/greetings/next", nil); len(content) > 0 {
			var c claim
			check(json.Unmarshal(content, &c))
			post("/claims/"+c.ID+"/done", reconcile(c))
			fmt.Println("reconciled", c.Name)
		}
	}
}

func main() {
	flag.Parse()
	workers, err := strconv.Atoi(os.Getenv("WORKERS"))
	check(err)
	http.DefaultClient.Transport = &http.Transport{MaxIdleConnsPerHost: workers, DisableCompression: true}
	for range workers {
		go work()
	}
	select {}
}

// Any failure voids the measurement.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
