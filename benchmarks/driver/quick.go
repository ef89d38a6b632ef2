package main

import (
	"bytes"
	"fmt"
	"strconv"
)

// A read whose request is built before the clock starts.
type prepared struct {
	read
	method        string
	request, want []byte
}

func (c *connection) prepare(r read) prepared {
	method, rest := "GET", "\r\n"
	if r.Apply != "" {
		method = "PATCH"
		rest = fmt.Sprintf("Content-Type: application/apply-patch+yaml\r\nContent-Length: %d\r\n\r\n%s", len(r.Apply), r.Apply)
	}
	return prepared{r, method, []byte(method + " " + r.Path + " HTTP/1.1\r\n" + c.headers + rest), []byte(r.Want)}
}

// quickGet checks what get does, with no allocation or copy for a small answer of a known length.
// At tens of thousands a second, net/http's parser would take CPU that the server needs.
func (c *connection) quickGet(p prepared) int {
	must(c.socket.Write(p.request))
	must(c.reader.Peek(1))
	if size, ok := c.takeSmallAnswer(p.want); ok {
		return size
	}
	return c.drain(c.requireHit(c.receive(200, p.method, p.Path), p.Path), p.read)
}

// takeSmallAnswer consumes nothing unless all is well, which leaves get's code to say what is wrong.
func (c *connection) takeSmallAnswer(want []byte) (size int, ok bool) {
	head, _, whole := bytes.Cut(must(c.reader.Peek(c.reader.Buffered())), []byte("\r\n\r\n"))
	if !whole || !bytes.HasPrefix(head, []byte("HTTP/1.1 200 ")) {
		return 0, false
	}
	hit := false
	for line := range bytes.SplitSeq(head, []byte("\r\n")) {
		name, value, _ := bytes.Cut(line, []byte(": "))
		if bytes.EqualFold(name, []byte("Content-Length")) {
			size, _ = strconv.Atoi(string(value))
		} else if bytes.EqualFold(name, []byte("Cache-Status")) {
			hit = bytes.HasPrefix(value, []byte(hitStatus))
		}
	}
	start := len(head) + len("\r\n\r\n")
	if size <= 0 || start+size > c.reader.Size() || c.Cached && !hit {
		return 0, false
	}
	body := must(c.reader.Peek(start + size))[start:]
	if !bytes.Contains(body, want) {
		return 0, false
	}
	must(c.kept.Write(body))
	must(c.reader.Discard(start + size))
	return size, true
}
