package controller_test

import (
	"fmt"
	"strings"
	"testing"

	"shardgate.dev/shardgate/internal/test/harness"
)

func TestTheLibrariesMetricsAreServed(t *testing.T) {
	s := newScene(t)
	s.start()
	s.waitShard(s.root("a"), stable)
	assignments := "assignment/" + s.rules.Name
	for _, series := range []struct {
		name   string
		labels harness.Labels
	}{
		{"controller_runtime_reconcile_total", harness.Labels{"controller": "shardrules"}},
		{"controller_runtime_reconcile_total", harness.Labels{"controller": assignments, "result": "success"}},
		{"controller_runtime_reconcile_total", harness.Labels{"controller": "proxylease/" + s.rules.Name}},
		{"workqueue_adds_total", harness.Labels{"controller": assignments}},
		{"rest_client_requests_total", harness.Labels{"method": "POST", "code": "201"}},
		{"rest_client_request_duration_seconds", harness.Labels{"verb": "POST"}},
		{"leader_election_master_status", nil},
		{"go_goroutines", nil},
	} {
		harness.Eventually(t, series.name, func() error {
			if s.Controller(t).Metric(t, series.name, series.labels) == 0 {
				return fmt.Errorf("it is missing or 0 for %v", series.labels)
			}
			return nil
		})
	}
}

func TestTheMetricsOfShardRulesGoWithIt(t *testing.T) {
	s := newScene(t)
	s.start()
	served := func(want bool) {
		t.Helper()
		harness.Eventually(t, fmt.Sprint("its series being served is ", want), func() error {
			text, err := s.Controller(t).Get(t, "/metrics")
			for _, series := range []string{`shardgate_units{rules="%s"`, `shardgate_handovers_total{from="stable",rules="%s"`} {
				if err == nil && strings.Contains(text, fmt.Sprintf(series, s.rules.Name)) != want {
					return fmt.Errorf("not so for "+series, s.rules.Name)
				}
			}
			return err
		})
	}
	served(true)
	harness.Check(t, s.Client.Delete(t.Context(), s.rules))
	served(false)

	s.rules.ResourceVersion, s.rules.UID = "", ""
	s.start()
	served(true)
}
