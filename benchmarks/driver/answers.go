package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"net/http"
	"net/url"
	"regexp"
)

// Each way to take an answer gives its size, and copies it to the connection's `kept`.
var manners = map[string]func(*connection, prepared) int{
	"":          (*connection).quickGet,
	"paged":     (*connection).pages,
	"stream":    (*connection).stream,
	"websocket": (*connection).webSocket,
}

type answerSettings struct {
	Endpoint endpoint
	Read     read
}

// answer reports what one read gets, taken by the code that load times.
func answer(s answerSettings) {
	var kept bytes.Buffer
	c := s.Endpoint.connect()
	c.kept = &kept
	manners[s.Read.Manner](c, c.prepare(s.Read))
	report(result{"text": kept.String()})
}

var continueToken = regexp.MustCompile(`"continue":"([^"]+)"`)

// A built-in list's metadata comes before its items.
const listHeadSize = 2048

func (c *connection) pages(p prepared) (size int) {
	for page := p.read; ; {
		response := c.open(page.Path)
		head := must(io.ReadAll(io.LimitReader(response.Body, listHeadSize)))
		response.Body = io.NopCloser(io.MultiReader(bytes.NewReader(head), response.Body))
		size += c.drain(response, page)
		token := continueToken.FindSubmatch(head)
		if token == nil {
			return size
		}
		page.Path = p.Path + "&continue=" + url.QueryEscape(string(token[1]))
	}
}

// stream takes a watch's first events. Only closing its connection ends a watch, so each has its own.
func (c *connection) stream(p prepared) (size int) {
	defer c.reconnect()
	body := c.open(p.Path).Body
	for left := p.Events; left > 0; {
		part := c.buffer[:must(body.Read(c.buffer))]
		must(c.kept.Write(part))
		size, left = size+len(part), left-bytes.Count(part, []byte("\n"))
	}
	return size
}

const upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nOrigin: http://localhost\r\n" +
	"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"

// webSocket is stream with a frame for each event. A library would hide the handshake's Cache-Status.
func (c *connection) webSocket(p prepared) (size int) {
	const wholeText = 0x81
	defer c.reconnect()
	c.requireHit(c.expect(http.StatusSwitchingProtocols, "GET", p.Path, upgrade), p.Path)
	take := func(n int) []byte {
		must(io.ReadFull(c.reader, c.buffer[:n]))
		return c.buffer[:n]
	}
	for range p.Events {
		head := take(2)
		length := int(head[1])
		if head[0] != wholeText || length > 126 {
			fail("%s%s sent no text message of under 64 KiB, but the frame %x", c.URL, p.Path, head)
		}
		if length == 126 {
			length = int(binary.BigEndian.Uint16(take(2)))
		}
		size += must(c.kept.Write(take(length)))
	}
	return size
}
