package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
)

const expired = `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure",` +
	`"message":"too old resource version","reason":"Expired","code":410}}` + "\n"

type hopSettings struct {
	Upstream endpoint
	Path     string // The collection whose watch can be made to expire.
}

type expiringProxy struct {
	path     string
	upstream http.Handler
	lock     sync.Mutex
	cut      context.CancelFunc
	relisted chan struct{} // Not nil from an expiry until the relist begins.
	refused  bool
}

// hop relays to the apiserver until its input closes. POST /expire cuts the watch, answers 410 to
// attempts to resume it, and returns when the relist begins.
func hop(s hopSettings) {
	proxy := httputil.NewSingleHostReverseProxy(must(url.Parse(s.Upstream.URL)))
	proxy.Transport = &http.Transport{TLSClientConfig: s.Upstream.tlsConfig(), DisableCompression: true}
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() { check(http.Serve(listener, &expiringProxy{path: s.Path, upstream: proxy, cut: func() {}})) }()
	report(result{"url": "http://" + listener.Addr().String()})
	waitForEndOfInput()
}

func (p *expiringProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/expire" {
		<-p.expire()
	} else if r.URL.Path != p.path {
		p.upstream.ServeHTTP(w, r)
	} else if admitted := p.admit(r); admitted != nil {
		p.upstream.ServeHTTP(w, admitted)
	} else {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, expired)
	}
}

func (p *expiringProxy) expire() <-chan struct{} {
	p.lock.Lock()
	defer p.lock.Unlock()
	p.relisted, p.refused = make(chan struct{}), false
	p.cut()
	return p.relisted
}

// admit returns the request to relay, or nil for one that gets 410.
func (p *expiringProxy) admit(r *http.Request) *http.Request {
	p.lock.Lock()
	defer p.lock.Unlock()
	query := r.URL.Query()
	if p.relisted != nil && query.Has("watch") && !query.Has("sendInitialEvents") {
		p.refused = true
		return nil
	}
	if p.relisted != nil && p.refused {
		close(p.relisted)
		p.relisted = nil
	}
	if !query.Has("watch") {
		return r
	}
	ctx, cancel := context.WithCancel(r.Context())
	p.cut = cancel
	return r.WithContext(ctx)
}
