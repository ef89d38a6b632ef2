package main

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

type loadSettings struct {
	Endpoint    endpoint
	Reads       []read
	Connections int
	Seconds     float64 // Each connection sends one request at least.
	Pause       float64 // Between an answer's headers and its body, to play a slow reader.
}

// load sends reads as fast as they are answered.
func load(s loadSettings) {
	// One thread, as with wrk -t1, leaves the other cores to the server.
	runtime.GOMAXPROCS(1)
	connections := make([]*connection, s.Connections)
	for i := range connections {
		connections[i] = s.Endpoint.connect()
	}
	reads := make([]prepared, len(s.Reads))
	for i, r := range s.Reads {
		reads[i] = connections[0].prepare(r)
	}
	// The garbage of the settings is collected before the clock starts.
	runtime.GC()
	var requests, size atomic.Int64
	var workers sync.WaitGroup
	before, start := cpuTime(os.Getpid()), time.Now()
	for _, c := range connections {
		workers.Go(func() {
			for more := true; more; more = time.Since(start) < seconds(s.Seconds) {
				r := reads[int(requests.Add(1))%len(reads)]
				if s.Pause == 0 {
					size.Add(int64(manners[r.Manner](c, r)))
					continue
				}
				response := c.open(r.Path)
				time.Sleep(seconds(s.Pause))
				size.Add(int64(c.drain(response, r.read)))
			}
		})
	}
	workers.Wait()
	count, elapsed := float64(requests.Load()), time.Since(start).Seconds()
	busy := (cpuTime(os.Getpid()) - before).Seconds() / elapsed
	report(result{"rate": count / elapsed, "size": float64(size.Load()) / count, "busy": busy})
}

// Enough that a read waits for the server, and not for an earlier read on its own connection.
const probeConnections = 64

type probeSettings struct {
	Endpoint endpoint
	Reads    []read
	Interval float64
}

// probe sends reads on a fixed schedule until its input closes. Each is timed from when it was due,
// so a stall counts against every read that it held up and not just against one.
func probe(s probeSettings) {
	var stopped atomic.Int64
	go func() {
		waitForEndOfInput()
		stopped.Store(time.Now().UnixNano())
	}()
	idle := make(chan *connection, probeConnections)
	for range probeConnections {
		c := s.Endpoint.connect()
		c.get(s.Reads[0])
		idle <- c
	}
	report(result{})
	var dues, latencies []float64
	var lock sync.Mutex
	var pending sync.WaitGroup
	start := time.Now()
	for number := 0; ; number++ {
		due := start.Add(seconds(s.Interval * float64(number)))
		if stop := stopped.Load(); stop != 0 && due.UnixNano() > stop {
			break
		}
		time.Sleep(time.Until(due))
		c := <-idle
		pending.Go(func() {
			c.get(s.Reads[number%len(s.Reads)])
			took := time.Since(due)
			idle <- c
			lock.Lock()
			defer lock.Unlock()
			dues, latencies = append(dues, float64(due.UnixNano())/1e9), append(latencies, took.Seconds())
		})
	}
	pending.Wait()
	report(result{"due": dues, "latencies": latencies})
}

type roundTripSettings struct {
	Endpoint endpoint
	Paths    []string
}

// roundTrip writes each object and reads it at once. The read must show the write.
func roundTrip(s roundTripSettings) {
	c := s.Endpoint.connect()
	var times []float64
	hits := 0
	for number, path := range s.Paths {
		start := time.Now()
		c.write(path, number)
		// A fenced read may rightly be forwarded, so hits are counted here and not required.
		response := c.send("GET", path, "\r\n")
		c.drain(response, read{Path: path, Want: mark(number)})
		times = append(times, time.Since(start).Seconds())
		if isHit(response) {
			hits++
		}
	}
	report(result{"times": times, "hits": hits})
}
