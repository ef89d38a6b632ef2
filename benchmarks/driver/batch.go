package main

import (
	"sync"
)

type batchSettings struct {
	Endpoint    endpoint
	Reads       []read
	Connections int
	Write       bool // Patch each object instead of reading it.
}

// batch sends each request once, so that every server that is compared does the same work.
func batch(s batchSettings) {
	var workers sync.WaitGroup
	for first := range s.Connections {
		c := s.Endpoint.connect()
		workers.Go(func() {
			for number := first; number < len(s.Reads); number += s.Connections {
				if s.Write {
					c.write(s.Reads[number].Path, number)
				} else {
					c.get(s.Reads[number])
				}
			}
		})
	}
	workers.Wait()
	report(result{})
}
