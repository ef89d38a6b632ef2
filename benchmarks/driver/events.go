package main

import (
	"bufio"
	"bytes"
	"io"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

type watcher struct {
	Endpoint endpoint
	Path     string
	Idle     bool // The writes are outside its scope, so it must get nothing.
}

type eventsSettings struct {
	Writer   endpoint
	Paths    []string // One write to each, in this order.
	Interval float64
	Watchers []watcher
	PID      int // The process whose CPU time is measured.
}

// Time for watches to register before the first write, and for the last event to be handled.
const settle = 200 * time.Millisecond

// events writes at a steady rate, and checks that each watcher gets every event once and in order.
func events(s eventsSettings) {
	arrivals := make([][]float64, len(s.Watchers))
	var readers sync.WaitGroup
	origin := time.Now()
	for i, w := range s.Watchers {
		body := w.Endpoint.connect().open(w.Path).Body
		if w.Idle {
			go expectSilence(body, w.Path)
		} else {
			readers.Go(func() { arrivals[i] = follow(body, len(s.Paths), origin) })
		}
	}
	writer := s.Writer.connect()
	time.Sleep(settle)
	before, start := cpuTime(s.PID), time.Now()
	for number, path := range s.Paths {
		time.Sleep(time.Until(start.Add(seconds(s.Interval * float64(number)))))
		writer.write(path, number)
	}
	readers.Wait()
	time.Sleep(settle)
	report(result{"cpu": (cpuTime(s.PID) - before).Seconds(), "arrivals": arrivals})
}

func follow(body io.Reader, count int, origin time.Time) (arrivals []float64) {
	lines := bufio.NewReaderSize(body, 64<<10)
	for number := range count {
		line := must(lines.ReadSlice('\n'))
		arrivals = append(arrivals, time.Since(origin).Seconds())
		if !bytes.HasPrefix(line, []byte(`{"type":"MODIFIED"`)) || !bytes.Contains(line, []byte(mark(number))) {
			fail("event %d is not that of write %d: %.300s", number, number, line)
		}
	}
	return arrivals
}

func expectSilence(body io.Reader, path string) {
	line, err := bufio.NewReader(body).ReadBytes('\n')
	fail("the watch %s should have stayed open and silent: %.300s %v", path, line, err)
}

// cpuTime reads the clock that clock_getcpuclockid(3) names. /proc counts only in steps of 10 ms.
func cpuTime(pid int) time.Duration {
	var now unix.Timespec
	check(unix.ClockGettime(int32(^pid<<3|2), &now))
	return time.Duration(now.Nano())
}
