package main

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"
)

// No job keeps a connection for longer, so a server that hangs cannot hang the run.
const timeLimit = 3 * time.Minute

type endpoint struct {
	URL    string
	Token  string
	CAFile string `json:"ca_file"`
	Cached bool   // Every read must be a hit.
	Accept string
	Agent  string
}

// A read, and text that the start of its answer must hold.
type read struct {
	Path   string
	Want   string
	Manner string // A key of manners.
	Events int    // How many to take from a watch.
	Apply  string // A body makes it a server-side apply, for load.
}

func (e endpoint) tlsConfig() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(e.CAFile)))
	return &tls.Config{RootCAs: roots, ServerName: "127.0.0.1"}
}

// A bare HTTP/1.1 connection. http.Client would take much of the CPU that it shares with the server.
type connection struct {
	endpoint
	socket  net.Conn
	reader  *bufio.Reader
	headers string
	buffer  []byte
	kept    io.Writer
}

func (e endpoint) dial() (socket net.Conn, host string) {
	address := must(url.Parse(e.URL))
	if address.Scheme == "unix" {
		socket, host = must(net.Dial("unix", address.Path)), "localhost"
	} else {
		socket, host = must(net.Dial("tcp", address.Host)), address.Host
	}
	check(socket.SetDeadline(time.Now().Add(timeLimit)))
	if address.Scheme == "https" {
		// Left to the first write, the handshake would be timed as part of a read.
		secure := tls.Client(socket, e.tlsConfig())
		check(secure.Handshake())
		socket = secure
	}
	return socket, host
}

func (e endpoint) connect() *connection {
	socket, host := e.dial()
	headers := fmt.Sprintf("Host: %s\r\nUser-Agent: %s\r\nAccept: %s\r\n",
		host, cmp.Or(e.Agent, "bench"), cmp.Or(e.Accept, "application/json"))
	if e.Token != "" {
		headers += "Authorization: Bearer " + e.Token + "\r\n"
	}
	return &connection{e, socket, bufio.NewReaderSize(socket, 64<<10), headers, make([]byte, 256<<10), io.Discard}
}

func (c *connection) reconnect() {
	// The server may be sending still, so a polite end of TLS can fail.
	_ = c.socket.Close()
	c.socket, _ = c.dial()
	c.reader.Reset(c.socket)
}

func (c *connection) send(method, path, rest string) *http.Response {
	return c.expect(http.StatusOK, method, path, rest)
}

func (c *connection) expect(status int, method, path, rest string) *http.Response {
	must(io.WriteString(c.socket, method+" "+path+" HTTP/1.1\r\n"+c.headers+rest))
	return c.receive(status, method, path)
}

func (c *connection) receive(status int, method, path string) *http.Response {
	response := must(http.ReadResponse(c.reader, nil))
	if response.StatusCode != status {
		body, _ := io.ReadAll(io.LimitReader(response.Body, 500))
		fail("%s %s%s: %s %s", method, c.URL, path, response.Status, body)
	}
	return response
}

const hitStatus = "cachesvc; hit"

func isHit(response *http.Response) bool {
	return strings.HasPrefix(response.Header.Get("Cache-Status"), hitStatus)
}

func (c *connection) open(path string) *http.Response {
	return c.requireHit(c.send("GET", path, "\r\n"), path)
}

func (c *connection) requireHit(response *http.Response, path string) *http.Response {
	if c.Cached && !isHit(response) {
		fail("%s was not a hit: %s", path, response.Header.Get("Cache-Status"))
	}
	return response
}

// drain reads a body to its end, and returns its size.
func (c *connection) drain(response *http.Response, r read) (size int) {
	for {
		n, err := io.ReadFull(response.Body, c.buffer)
		if size == 0 && !bytes.Contains(c.buffer[:n], []byte(r.Want)) {
			fail("the answer to %s%s lacks %s", c.URL, r.Path, r.Want)
		}
		size += must(c.kept.Write(c.buffer[:n]))
		if err != nil {
			// ReadFull gives one error for a short body and a cut one; only the first now reads as EOF.
			if _, err = response.Body.Read(c.buffer); err != io.EOF {
				fail("the answer to %s%s was cut: %v", c.URL, r.Path, err)
			}
			return size
		}
	}
}

func (c *connection) get(r read) int {
	return c.drain(c.open(r.Path), r)
}

var runID = time.Now().UnixNano()

// mark is text that only the write with this number puts into an object.
func mark(number int) string {
	return fmt.Sprintf(`"write-%d-%d"`, runID, number)
}

func (c *connection) write(path string, number int) {
	body := `{"metadata":{"annotations":{"example.com/write":` + mark(number) + `}}}`
	rest := fmt.Sprintf("Content-Type: application/merge-patch+json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	c.drain(c.send("PATCH", path, rest), read{Path: path, Want: mark(number)})
}

func seconds(s float64) time.Duration {
	return time.Duration(s * float64(time.Second))
}
