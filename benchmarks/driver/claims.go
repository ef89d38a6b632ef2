package main

import (
	"encoding/json"
	"io"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
)

type claimsSettings struct {
	Endpoint    endpoint
	Queue       string
	Keys        int // The queue holds exactly this many.
	Reads       []read
	Connections int
	PID         int // The sidecar, whose CPU time is measured.
}

// Claims and GETs take turns in batches, so that drift in the machine falls on both alike.
const (
	claimsInBatch = 1000
	getsInBatch   = 500
)

// claims empties a queue with workers that do nothing, and checks that each key comes once.
// It reports the sidecar's CPU seconds for one claim with its done, and for one GET hit.
func claims(s claimsSettings) {
	runtime.GOMAXPROCS(1)
	connections := make([]*connection, s.Connections)
	for i := range connections {
		connections[i] = s.Endpoint.connect()
	}
	cost := func(count int, request func(c *connection, number int)) float64 {
		var sent atomic.Int64
		var workers sync.WaitGroup
		before := cpuTime(s.PID)
		for _, c := range connections {
			workers.Go(func() {
				for number := int(sent.Add(1)); number <= count; number = int(sent.Add(1)) {
					request(c, number)
				}
			})
		}
		workers.Wait()
		return (cpuTime(s.PID) - before).Seconds()
	}
	var seen sync.Map
	var claiming, getting float64
	gets := 0
	for left := s.Keys; left > 0; left -= claimsInBatch {
		claiming += cost(min(left, claimsInBatch), func(c *connection, _ int) {
			name := c.claimAndFinish(s.Queue)
			if _, again := seen.LoadOrStore(name, true); again {
				fail("%s was handed out twice", name)
			}
		})
		getting += cost(getsInBatch, func(c *connection, number int) { c.get(s.Reads[(gets+number)%len(s.Reads)]) })
		gets += getsInBatch
	}
	report(result{"claim": claiming / float64(s.Keys), "get": getting / float64(gets)})
}

func (c *connection) claimAndFinish(queue string) (name string) {
	const noBody = "Content-Length: 0\r\n\r\n"
	var claim struct {
		ID, Name string
		Object   struct{ Metadata struct{ Name string } }
	}
	check(json.Unmarshal(must(io.ReadAll(c.send("POST", "/cachesvc/v1/queues/"+queue+"/next", noBody).Body)), &claim))
	if claim.Name == "" || claim.Object.Metadata.Name != claim.Name {
		fail("the claim of %q came with the object %q", claim.Name, claim.Object.Metadata.Name)
	}
	c.expect(http.StatusNoContent, "POST", "/cachesvc/v1/claims/"+claim.ID+"/done", noBody)
	return claim.Name
}
