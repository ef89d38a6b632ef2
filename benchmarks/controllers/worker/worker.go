// Package worker is what the controllers on a queue share. It uses only Go's standard library.
package worker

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

type Object = map[string]any

// Claim holds what the controllers read of one.
type Claim struct {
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

var sidecar = os.Getenv("CACHESVC_URL")

// Run has WORKERS loops take claims for ever. reconcile gives the body of done, and finished follows that.
func Run(reconcile func(Claim) Object, finished func(Claim)) {
	workers, err := strconv.Atoi(os.Getenv("WORKERS"))
	check(err)
	http.DefaultClient.Transport = &http.Transport{MaxIdleConnsPerHost: workers, DisableCompression: true}
	for range workers {
		go func() {
			for {
				var c Claim
				if check(Call("POST", "/cachesvc/v1/queues/greetings/next", "json", nil, &c)); c.ID != "" {
					check(Call("POST", "/cachesvc/v1/claims/"+c.ID+"/done", "json", reconcile(c), nil))
					finished(c)
				}
			}
		}()
	}
	select {}
}

// Call asks the sidecar. A GET of what does not exist leaves answer as it is.
func Call(method, path, media string, body Object, answer any) error {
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

// A sidecar that fails voids the measurement, so no worker waits for it to come back.
func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
