package preview

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"shardgate.dev/shardgate/internal/preview/result"
	"shardgate.dev/shardgate/rules"
)

// change is the difference between two states of an object. It has no action if there is none.
type change struct {
	object result.Object
	// generateName is set for a new object whose name is random.
	generateName string
	action       result.Action
	fields       []field
	// loss says what is destroyed if the object is deleted, such as "a volume claim". It is empty if nothing is.
	loss string
}

var (
	podKind    = schema.GroupKind{Kind: "Pod"}
	secretKind = schema.GroupKind{Kind: "Secret"}
	jobKind    = schema.GroupKind{Group: "batch", Kind: "Job"}
	losses     = map[schema.GroupKind]string{
		{Kind: "PersistentVolumeClaim"}: "a volume claim",
		{Kind: "PersistentVolume"}:      "a volume",
		{Kind: "Namespace"}:             "a namespace",
		secretKind:                      "a Secret",

		{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}: "a CRD",
	}
	workloads = sets.New(
		schema.GroupKind{Kind: "ReplicationController"}, jobKind, schema.GroupKind{Group: "batch", Kind: "CronJob"},
		schema.GroupKind{Group: "apps", Kind: "DaemonSet"}, schema.GroupKind{Group: "apps", Kind: "Deployment"},
		schema.GroupKind{Group: "apps", Kind: "ReplicaSet"}, schema.GroupKind{Group: "apps", Kind: "StatefulSet"},
	)
)

// changeOf compares two states, either of which is nil if the object does not exist.
func (f *fleet) changeOf(before, after *unstructured.Unstructured) change {
	object := cmp.Or(before, after)
	if object == nil {
		return change{}
	}
	kind := object.GroupVersionKind().GroupKind()
	c := change{object: result.Object{Group: kind.Group, Kind: kind.Kind, Namespace: object.GetNamespace(), Name: object.GetName()}, loss: f.lossOf(object)}
	switch {
	case before == nil:
		c.action, c.generateName = result.Create, after.GetGenerateName()
	case after == nil || after.GetDeletionTimestamp() != nil && before.GetDeletionTimestamp() == nil:
		c.action = result.Delete
		return c
	case after.GetUID() != before.GetUID():
		c.action = result.Replace
	default:
		c.action = result.Update
	}
	withStatus := c.action == result.Update
	c.fields = diff(nil, "", contentOf(before, withStatus), contentOf(after, withStatus))
	if c.action == result.Update && len(c.fields) == 0 {
		return change{}
	}
	for i, field := range c.fields {
		// An annotation may repeat the data, as that of kubectl apply does, or hold a digest of it.
		if kind == secretKind && (field.under("data") || field.under("stringData") || field.under("metadata.annotations")) {
			c.fields[i].before, c.fields[i].after, c.fields[i].secret = nil, nil, true
		}
	}
	return c
}

// contentOf returns an object without its identity and the API server's bookkeeping.
func contentOf(object *unstructured.Unstructured, withStatus bool) map[string]any {
	if object == nil {
		return map[string]any{}
	}
	content := maps.Clone(object.Object)
	delete(content, "apiVersion")
	delete(content, "kind")
	if !withStatus || len(statusOf(object)) == 0 {
		delete(content, "status")
	}
	metadata, _ := content["metadata"].(map[string]any)
	metadata = maps.Clone(metadata)
	for _, name := range []string{"namespace", "name", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"} {
		delete(metadata, name)
	}
	if content["metadata"] = metadata; len(metadata) == 0 {
		delete(content, "metadata")
	}
	return content
}

func (f *fleet) lossOf(object *unstructured.Unstructured) string {
	switch kind := object.GroupVersionKind().GroupKind(); {
	case kind == jobKind && (hasCondition(object, "Complete") || hasCondition(object, "Failed")):
		return ""
	case workloads.Has(kind) || slices.Contains(f.config.Links.Owners, rules.GroupKind(kind)):
		return "a workload"
	case f.links.IsRoot(rules.GroupKind(kind)):
		return "a root"
	default:
		return losses[kind]
	}
}

func hasCondition(object *unstructured.Unstructured, name string) bool {
	return slices.ContainsFunc(conditionsOf(object), func(condition map[string]any) bool {
		return condition["type"] == name && condition["status"] == "True"
	})
}

// judge returns what the change makes of its unit, and for more than Changes, why.
func (c change) judge() (result.Verdict, string) {
	isPod := c.object.Group == podKind.Group && c.object.Kind == podKind.Kind
	switch {
	case c.action == "":
		return result.Unchanged, ""
	case c.action == result.Create:
	case c.action == result.Evict:
		return result.Restarts, "a Pod is evicted"
	case c.action != result.Update && isPod:
		return result.Restarts, "a Pod is deleted"
	case c.action != result.Update && c.loss != "":
		return result.Destroys, c.loss + " is deleted"
	case slices.ContainsFunc(c.fields, lowersReplicas):
		return result.Destroys, "replicas go down"
	case c.loss != "" && slices.ContainsFunc(c.fields, inPodTemplate):
		return result.Restarts, "the Pod template changes"
	case isPod && slices.ContainsFunc(c.fields, func(f field) bool { return f.under("spec.containers") || f.under("spec.initContainers") }):
		return result.Restarts, "a Pod's containers change"
	}
	return result.Changes, ""
}

func (c change) verdict() result.Verdict {
	verdict, _ := c.judge()
	return verdict
}

func (c change) isHarmful() bool { return c.verdict().Compare(result.Changes) > 0 }

func lowersReplicas(f field) bool {
	before, _ := f.before.(int64)
	after, _ := f.after.(int64) // Many kinds leave out a zero.
	return f.path == "spec.replicas" && after < before
}

func inPodTemplate(f field) bool {
	return f.under("spec.template") || f.under("spec.jobTemplate.spec.template")
}

func (c change) onlyStatus() bool {
	return c.action == result.Update && !slices.ContainsFunc(c.fields, func(f field) bool { return !f.inStatus() })
}

// isActivity is false for a change that only keeps a status fresh, which an operator at rest makes too.
func (c change) isActivity() bool {
	if !c.onlyStatus() {
		return c.action != ""
	}
	return slices.ContainsFunc(c.fields, func(f field) bool { return !f.alike(f.before, f.after) })
}

func (c change) report() result.Change {
	reported := result.Change{Object: c.object, Action: c.action}
	reported.Verdict, reported.Reason = c.judge()
	for _, f := range c.fields {
		reported.Fields = append(reported.Fields, result.Field{Path: f.path, Before: encode(f.before), After: encode(f.after), Hidden: f.secret})
	}
	return reported
}

// encode returns nil for nil.
func encode(value any) json.RawMessage {
	if value == nil {
		return nil
	}
	data, _ := json.Marshal(value) // What was decoded from JSON can be encoded.
	return data
}
