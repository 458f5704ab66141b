package pods_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"shardgate.dev/shardgate/internal/test/harness"
)

// fleet is an operator's Databases, with the API server's record of who has written them.
type fleet struct {
	*operator
	// The first Database is in the staging namespace, and the last has the label tier=critical.
	databases []*database
	// auditOffset is how much of the audit log has been read.
	auditOffset int64
}

// database is a unit. Each has a namespace to itself, so any write in that namespace is to this unit.
type database struct {
	*unstructured.Unstructured
	password []byte
	// writers are the releases that have written the unit, in order, and wantWriters those that should have.
	writers, wantWriters []release
	// written has the resources that the latest writer has written since the current check began.
	written map[string]bool
}

// newFleet creates Databases for an operator that is being installed, and waits until its first release has them.
// From then on the operator is kept writing to each of them.
func newFleet(t *testing.T, o *operator, stagingNamespace string, first release) *fleet {
	t.Helper()
	o.waitReconciling(t, first)
	f := &fleet{operator: o}
	for _, namespace := range []string{stagingNamespace, o.name + "-shop", o.name + "-bank"} {
		o.Create(t, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}})
		f.databases = append(f.databases, &database{Unstructured: o.kind.New(namespace, "main"), written: map[string]bool{}})
	}
	f.databases[2].SetLabels(map[string]string{"tier": "critical"})
	for _, d := range f.databases {
		o.Create(t, d.Unstructured)
		eventually(t, "the Database has a password", func() (err error) {
			d.password, err = f.readPassword(t.Context(), d)
			return err
		})
	}
	repeat(t, time.Second, f.makeWork)
	f.expectAll(t, first)
	return f
}

func (d *database) secret() *corev1.Secret {
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: d.GetNamespace(), Name: d.GetName() + "-password"}}
}

func (f *fleet) readPassword(ctx context.Context, d *database) ([]byte, error) {
	secret := d.secret()
	err := f.Client.Get(ctx, client.ObjectKeyFromObject(secret), secret)
	return secret.Data["password"], err
}

// makeWork erases something that each workload will write again, so that any release which can see and write a unit
// shows up in the audit log. It leaves the generation and the conditions alone, so the units stay healthy.
func (f *fleet) makeWork(ctx context.Context) error {
	eraseSettings := client.RawPatch(client.Merge.Type(), []byte(`{"status": {"settings": null}}`))
	eraseProgress := client.RawPatch(client.Merge.Type(), fmt.Appendf(nil, `{"metadata": {"annotations": {"%s/reconciled": null}}}`, f.kind.Group))
	var err error
	for _, d := range f.databases {
		err = errors.Join(err, f.Client.Status().Patch(ctx, d.DeepCopy(), eraseSettings))
		if f.twoWorkloads {
			err = errors.Join(err, f.Client.Patch(ctx, d.secret(), eraseProgress))
		}
	}
	return err
}

func (f *fleet) staging() string { return f.databases[0].GetNamespace() }

func (f *fleet) expectAll(t *testing.T, r release) {
	t.Helper()
	f.expect(t, r, r)
}

// expect waits until one release writes the Database in staging and another the rest. It ends the test unless each
// unit's whole history is the releases that this and earlier calls named, in that order, with none in between.
func (f *fleet) expect(t *testing.T, staging, rest release) {
	t.Helper()
	f.readAuditLog(t)
	for i, d := range f.databases {
		want := rest
		if i == 0 {
			want = staging
		}
		d.wantWriters = slices.Compact(append(d.wantWriters, want))
		clear(d.written)
	}
	eventually(t, fmt.Sprintf("%s writes in staging and %s elsewhere", staging, rest), func() error {
		f.readAuditLog(t)
		var err error
		for _, d := range f.databases {
			err = errors.Join(err, f.checkWriters(t, d))
		}
		return err
	})
	for _, d := range f.databases {
		password, err := f.readPassword(t.Context(), d)
		if err != nil || !bytes.Equal(password, d.password) {
			t.Fatalf("the password in %s was lost or replaced (error: %v)", d.GetNamespace(), err)
		}
	}
}

// checkWriters ends the test on a write by the wrong release, and returns an error while the right one has not written.
func (f *fleet) checkWriters(t *testing.T, d *database) error {
	t.Helper()
	if len(d.writers) > len(d.wantWriters) || !slices.Equal(d.writers, d.wantWriters[:len(d.writers)]) {
		t.Fatalf("the unit in %s was written by\n  %s\nwant\n  %s", d.GetNamespace(), d.writers, d.wantWriters)
	}
	if len(d.writers) < len(d.wantWriters) || !d.written["databases"] || f.twoWorkloads && !d.written["secrets"] {
		return fmt.Errorf("the unit in %s was written by %s, and the latest writes were to %v", d.GetNamespace(), d.writers, d.written)
	}
	return nil
}

func (f *fleet) readAuditLog(t *testing.T) {
	t.Helper()
	log, err := os.Open(f.AuditLog)
	harness.Check(t, err)
	defer func() { _ = log.Close() }()
	_, err = log.Seek(f.auditOffset, io.SeekStart)
	harness.Check(t, err)
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return // Any part of a line is read again next time.
		}
		harness.Check(t, err)
		f.auditOffset += int64(len(line))
		// The operator's service accounts, and so those of its copies, are in its namespace.
		if bytes.Contains(line, []byte(`"username":"system:serviceaccount:`+f.name+":")) {
			var event auditv1.Event
			harness.Check(t, json.Unmarshal(line, &event))
			f.record(t, &event)
		}
	}
}

func (f *fleet) record(t *testing.T, event *auditv1.Event) {
	t.Helper()
	if event.ObjectRef == nil || event.ResponseStatus.Code >= http.StatusMultipleChoices {
		return
	}
	for _, d := range f.databases {
		if d.GetNamespace() != event.ObjectRef.Namespace {
			continue
		}
		if writer := writerOf(t, event); len(d.writers) == 0 || d.writers[len(d.writers)-1] != writer {
			d.writers = append(d.writers, writer)
			clear(d.written)
		}
		d.written[event.ObjectRef.Resource] = true
	}
}

var userAgent = regexp.MustCompile(`^database-operator/(\S+) \((\S+)\)`)

// writerOf takes the settings from the status where there is one. The user agent has those that the operator started
// with, and would hide a ConfigMap that has changed under it since.
func writerOf(t *testing.T, event *auditv1.Event) release {
	t.Helper()
	match := userAgent.FindStringSubmatch(event.UserAgent)
	if match == nil {
		t.Fatalf("%s, with the operator's account, wrote %s", event.UserAgent, event.RequestURI)
	}
	writer := release{version: match[1], settings: match[2]}
	if event.ObjectRef.Subresource == "status" {
		var written unstructured.Unstructured
		harness.Check(t, written.UnmarshalJSON(event.RequestObject.Raw))
		writer.settings = harness.StatusOf(t, &written).Settings
	}
	return writer
}
