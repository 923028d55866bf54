package harness

import (
	"bytes"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"

	"k8s.io/client-go/rest"
)

// Write is a change that the API server has accepted.
type Write struct {
	Method, Path string
	// Reply is JSON or protobuf; either shows names, labels and taints as plain text.
	Reply []byte
}

// Intercept returns a kubeconfig that reaches the API server through a proxy. The proxy calls accepted after each
// successful write and before the client hears of it, which is the worst moment for the client to die.
func (c *Cluster) Intercept(name string, accepted func(Write)) (kubeconfig string, err error) {
	target, err := url.Parse(c.server)
	if err != nil {
		return "", err
	}
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(c.Config))
	if err != nil {
		return "", err
	}
	quiet := log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite:   func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport: transport, FlushInterval: -1, ErrorLog: quiet,
		// An API server that is down gives no reply at all.
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
		ModifyResponse: func(response *http.Response) error {
			if response.Request.Method == http.MethodGet || response.StatusCode >= http.StatusMultipleChoices {
				return nil
			}
			reply, err := io.ReadAll(response.Body)
			_ = response.Body.Close()
			response.Body = io.NopCloser(bytes.NewReader(reply))
			accepted(Write{Method: response.Request.Method, Path: response.Request.URL.Path, Reply: reply})
			return err
		},
	})
	server.EnableHTTP2, server.Config.ErrorLog = true, quiet
	server.StartTLS()
	c.onStop(func() { _ = server.Config.Close() })
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return c.writeKubeconfigFor(server.URL, ca, name, c.purlinToken)
}
