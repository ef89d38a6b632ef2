package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"
)

const seedWorkers = 16

type seedSettings struct {
	Etcd string
}

// seed stores lines of "KEY JSON" from its input in etcd, many times faster than the apiserver would.
func seed(s seedSettings) {
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: seedWorkers}, Timeout: timeLimit}
	lines := make(chan []byte, seedWorkers)
	var workers sync.WaitGroup
	for range seedWorkers {
		workers.Go(func() {
			for line := range lines {
				key, object, _ := bytes.Cut(line, []byte(" "))
				put(client, s.Etcd, key, stored(object))
			}
		})
	}
	records := bufio.NewScanner(input)
	records.Buffer(nil, 2<<20)
	for records.Scan() {
		lines <- bytes.Clone(records.Bytes())
	}
	check(records.Err())
	close(lines)
	workers.Wait()
	report(result{})
}

// stored encodes an object as the apiserver does. It would read JSON too, but slowly, which would be unfair to it.
func stored(object []byte) []byte {
	typed, _, err := scheme.Codecs.UniversalDeserializer().Decode(object, nil, nil)
	if runtime.IsNotRegisteredError(err) {
		return object
	}
	check(err)
	var encoded bytes.Buffer
	check(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme).Encode(typed, &encoded))
	return encoded.Bytes()
}

// One put for each object, since those of one transaction would share a resourceVersion.
func put(client *http.Client, etcd string, key, value []byte) {
	body := must(json.Marshal(map[string][]byte{"key": key, "value": value}))
	response := must(client.Post(etcd+"/v3/kv/put", "application/json", bytes.NewReader(body)))
	defer response.Body.Close()
	if answer := must(io.ReadAll(response.Body)); response.StatusCode != http.StatusOK {
		fail("etcd refused %s: %s", key, answer)
	}
}
