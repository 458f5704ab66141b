package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"

	"k8s.io/client-go/rest"

	"shardgate.dev/shardgate/internal/test/harness"
)

// route is one way to the API server.
type route struct {
	name   string
	host   string
	client *http.Client
	pid    int // 0 for direct access
}

// The order of the routes that are always there.
const (
	viaBaseline = iota
	viaShardgate
)

func newRoute(t harness.T, name string, config *rest.Config, pid int) route {
	config = rest.CopyConfig(config)
	config.DisableCompression = true
	client, err := rest.HTTPClientFor(config)
	harness.Check(t, err)
	return route{name, config.Host, client, pid}
}

func (f *fleet) routes(t harness.T) []route {
	baseline := func(name, protocol string) route {
		program := startRole(t, "baseline", f.Kubeconfig, protocol)
		// The certificate is the test server's own, on loopback.
		return newRoute(t, name, &rest.Config{Host: program.WaitLog(t, `serving on (\S+)\n`)[1], TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, program.PID())
	}
	proxy := f.startProxy(t, shards[0])
	routes := []route{
		baseline("baseline", "h2"), newRoute(t, "Shardgate", proxy.Config, proxy.PID()),
		baseline("baseline, HTTP/1.1 upstream", "http/1.1"), newRoute(t, "direct", f.Config, 0),
	}
	kubectl, err := exec.LookPath("kubectl")
	if err != nil {
		fmt.Fprintln(os.Stderr, "kubectl is not on PATH, so `kubectl proxy` is left out")
		return routes
	}
	program := harness.StartProgram(t, "kubectl", kubectl, []string{"proxy", "--port=0", "--kubeconfig", f.Kubeconfig})
	return append(routes, newRoute(t, "`kubectl proxy`", &rest.Config{Host: "http://" + program.WaitLog(t, `serve on (\S+)\n`)[1]}, program.PID()))
}

func names(first string, routes []route) []string {
	columns := []string{first}
	for _, r := range routes {
		columns = append(columns, r.name)
	}
	return columns
}

// compare prints one figure of each route, with its ratio to the baseline's. A zero is left blank.
func compare(what string, figures []float64) { compareWith(viaBaseline, what, figures) }

// compareWith is compare with another route in the baseline's place.
func compareWith(baseline int, what string, figures []float64) {
	cells := []string{what}
	for _, value := range figures {
		if cells = append(cells, ""); value != 0 {
			cells[len(cells)-1] = against(value, figures[baseline])
		}
	}
	row(cells...)
}

// fastestPlain returns the proxy that filters nothing and used the least CPU, given one figure for each route.
func fastestPlain(routes []route, cpu []float64) int {
	fastest := viaBaseline
	for i, r := range routes {
		if i != viaShardgate && r.pid != 0 && cpu[i] < cpu[fastest] {
			fastest = i
		}
	}
	return fastest
}

func (r route) cpuSeconds(t harness.T) float64 {
	if r.pid == 0 {
		return 0
	}
	return cpuSeconds(t, r.pid)
}

// open sends a request, and returns the body of its successful answer.
func (r route) open(t harness.T, method, path, accept string, body []byte) io.ReadCloser {
	request, err := http.NewRequestWithContext(t.Context(), method, r.host+path, bytes.NewReader(body))
	harness.Check(t, err)
	request.Header.Set("Accept", accept)
	request.Header.Set("Accept-Encoding", "identity")
	request.Header.Set("Content-Type", "application/json")
	response, err := r.client.Do(request)
	harness.Check(t, err)
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		t.Fatalf("%s %s through %s: %s", method, path, r.name, response.Status)
	}
	return response.Body
}

func (r route) do(t harness.T, method, path string, body []byte) []byte {
	response := r.open(t, method, path, "application/json", body)
	defer response.Close()
	answer, err := io.ReadAll(response)
	harness.Check(t, err)
	return answer
}

func (f *fleet) rootsPath() string { return "/apis/" + f.kind.Group + "/v1/widgets" }

func (f *fleet) rootPath(i int) string {
	return fmt.Sprintf("/apis/%s/v1/namespaces/%s/widgets/%s", f.kind.Group, namespaceOf(i), nameOf(i))
}
