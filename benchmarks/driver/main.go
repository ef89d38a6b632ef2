// The benchmark's driver: the parts that must be cheap enough not to be what is measured, and the
// client-go baseline. Each job reads its settings as one line of JSON and prints JSON lines.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
)

var input = bufio.NewReader(os.Stdin)

var jobs = map[string]func(){
	"seed":      job(seed),
	"informer":  job(informer),
	"load":      job(load),
	"answer":    job(answer),
	"batch":     job(batch),
	"probe":     job(probe),
	"events":    job(events),
	"roundtrip": job(roundTrip),
	"claims":    job(claims),
	"hop":       job(hop),
}

func main() {
	if len(os.Args) != 2 || jobs[os.Args[1]] == nil {
		fail("usage: driver JOB < SETTINGS (make bench runs it for you)")
	}
	jobs[os.Args[1]]()
}

func job[Settings any](run func(Settings)) func() {
	return func() {
		var settings Settings
		check(json.Unmarshal(must(input.ReadBytes('\n')), &settings))
		run(settings)
	}
}

func waitForEndOfInput() {
	must(io.Copy(io.Discard, input))
}

type result map[string]any

func report(r result) {
	check(json.NewEncoder(os.Stdout).Encode(r))
}

// Any error voids the measurement, so none is recovered from.
func fail(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	os.Exit(1)
}

func check(err error) {
	if err != nil {
		fail("%v", err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
