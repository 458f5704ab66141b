package main

import (
	"fmt"
	"strings"
	"text/tabwriter"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"shardgate.dev/shardgate/internal/test/harness"
)

func (d *demo) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format, args...) }

func (d *demo) heading(text string) { d.printf("\n== %s\n\n", text) }

func (d *demo) command(line string) { d.printf("$ %s\n", line) }

func (d *demo) table(rows [][]string) {
	table := tabwriter.NewWriter(d.out, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	harness.Check(d.t, table.Flush())
	d.printf("\n")
}

// apply prints a kubectl command, and creates the object itself so that the demo needs no kubectl.
func (d *demo) apply(manifest string) {
	d.command("kubectl apply -f - <<EOF\n" + manifest + "EOF")
	var object unstructured.Unstructured
	harness.Check(d.t, yaml.Unmarshal([]byte(manifest), &object))
	d.cluster.Create(d.t, &object)
}

// shardgate runs the real command line, and prints the command with its output.
func (d *demo) shardgate(wantExitCode int, args ...string) {
	line := "shardgate"
	for _, arg := range args {
		if strings.Contains(arg, " ") {
			arg = "'" + arg + "'"
		}
		line += " " + arg
	}
	d.command(line)
	result := d.cluster.Shardgate(d.t, args...)
	d.printf("%s%s\n", result.Stdout, result.Stderr)
	if result.ExitCode != wantExitCode {
		d.t.Fatalf("the exit code is %d, want %d", result.ExitCode, wantExitCode)
	}
}

// showDatabases prints which shard's proxy serves each Database, and what its StatefulSet has become.
// It ends the demo if a password has been deleted or created anew.
func (d *demo) showDatabases() {
	servedBy := map[types.UID][]string{}
	for _, shard := range shards {
		list, err := d.proxies[shard].Dynamic.Resource(kind.GVR()).List(d.t.Context(), metav1.ListOptions{})
		harness.Check(d.t, err)
		for _, database := range list.Items {
			servedBy[database.GetUID()] = append(servedBy[database.GetUID()], shard)
		}
	}
	passwords := d.passwordUIDs()
	rows := [][]string{{"DATABASE", "SEEN BY", "STATEFULSET IMAGE", "REWRITES"}}
	for _, database := range d.databases {
		key := client.ObjectKeyFromObject(database)
		if passwords[key] == "" || passwords[key] != d.passwords[key] {
			d.t.Fatalf("the password of %s was deleted", key)
		}
		var set appsv1.StatefulSet
		harness.Check(d.t, d.cluster.Client.Get(d.t.Context(), key, &set))
		rows = append(rows, []string{
			key.String(), strings.Join(servedBy[database.GetUID()], ","), set.Spec.Template.Spec.Containers[0].Image, fmt.Sprint(set.Generation - 1),
		})
	}
	d.table(rows)
}

func (d *demo) passwordUIDs() map[types.NamespacedName]types.UID {
	var secrets corev1.SecretList
	harness.Check(d.t, d.cluster.Client.List(d.t.Context(), &secrets, client.HasLabels{kind.ChildLabel()}))
	uids := map[types.NamespacedName]types.UID{}
	for _, secret := range secrets.Items {
		uids[types.NamespacedName{Namespace: secret.Namespace, Name: secret.Labels[kind.ChildLabel()]}] = secret.UID
	}
	return uids
}

func (d *demo) showMetrics() {
	d.heading("Metrics, by shard")
	rows := [][]string{append([]string{"METRIC"}, shards...)}
	for _, metric := range []struct {
		name, label, value string
		fromController     bool
	}{
		{name: "shardgate_units", fromController: true},
		{name: "shardgate_handovers_total", fromController: true},
		{name: "shardgate_requests_total"},
		{name: "shardgate_watch_events_total", label: "outcome", value: "delivered"},
		{name: "shardgate_watch_events_total", label: "outcome", value: "hidden"},
		{name: "shardgate_watch_events_total", label: "outcome", value: "injected"},
		{name: "shardgate_fenced_writes_total"},
		{name: "shardgate_forced_relists_total"},
	} {
		row, labels := []string{metric.name}, harness.Labels{}
		if metric.label != "" {
			row[0] += fmt.Sprintf("{%s=%q}", metric.label, metric.value)
			labels[metric.label] = metric.value
		}
		for _, shard := range shards {
			server := &d.proxies[shard].Server
			if metric.fromController {
				server = d.controller
			}
			labels["shard"] = shard
			row = append(row, fmt.Sprint(server.Metric(d.t, metric.name, labels)))
		}
		rows = append(rows, row)
	}
	d.table(rows)
	d.printf("The proxies refused the fenced writes. During a move, an operator sees a password without its Database and tries to delete it.\n")
}
