package harness

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

// AuditWrites is an audit policy that records every write, without its body.
const AuditWrites = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Metadata
  verbs: [create, update, patch, delete, deletecollection]
`

// Writes returns the API server's own record of the writes that it accepted in a namespace. The
// cluster needs the policy AuditWrites. The API server records a write just after its result can be read, so
// the latest write may be missing.
func (c *Cluster) Writes(t T, namespace string) []auditv1.Event {
	t.Helper()
	log, err := os.ReadFile(c.AuditLog)
	Check(t, err)
	var writes []auditv1.Event
	for line := range bytes.Lines(log) {
		if !bytes.HasSuffix(line, []byte("\n")) || !bytes.Contains(line, []byte(namespace)) {
			continue
		}
		var event auditv1.Event
		Check(t, json.Unmarshal(line, &event))
		if event.ObjectRef != nil && event.ObjectRef.Namespace == namespace && event.ResponseStatus.Code < http.StatusMultipleChoices {
			writes = append(writes, event)
		}
	}
	return writes
}
