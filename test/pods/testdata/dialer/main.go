// Command dialer finds the API server as kopf does: by the name of its Service, with the files of the Pod's service
// account. It prints who answered one request, and then waits to be stopped.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log"
	"net/http"
	"net/http/httptrace"
	"os"
	"time"
)

func main() {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(read("ca.crt"))
	var peer string
	trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { peer = info.Conn.RemoteAddr().String() }}
	request, err := http.NewRequestWithContext(httptrace.WithClientTrace(context.Background(), trace), http.MethodGet, "https://kubernetes.default.svc/api", nil)
	if err != nil {
		log.Fatal(err)
	}
	request.Header.Set("Authorization", "Bearer "+string(read("token")))
	response, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}).RoundTrip(request)
	if err != nil {
		log.Fatal(err)
	}
	log.Println(peer, "answered", response.Status)
	time.Sleep(time.Hour)
}

func read(name string) []byte {
	content, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/" + name)
	if err != nil {
		log.Fatal(err)
	}
	return content
}
