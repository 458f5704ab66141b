package gaps

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"shardgate.dev/shardgate/internal/kinds"
	"shardgate.dev/shardgate/internal/pause"
	"shardgate.dev/shardgate/internal/proxylease"
	"shardgate.dev/shardgate/rules"
)

// A search lists whole roots, so it is kept from weighing on the proxy or on the API server.
const (
	searchWithin = time.Minute
	pageSize     = 100
	// After a search the proxy rests for restPerSearch times as long as that took, and for at least minRest.
	restPerSearch, minRest = 20, time.Second
)

// FindReferrers looks for the fields that make the operator ask for hidden objects, until ctx ends.
func (h *HiddenReads) FindReferrers(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.wake:
		}
		began, wanted := time.Now(), h.wanted()
		if len(wanted) > 0 {
			h.search(ctx, wanted)
			h.record(wanted)
		}
		pause.For(ctx, max(minRest, restPerSearch*time.Since(began)))
	}
}

// referrers has the hidden roots to search for, each with the root that has been found to name it, if any.
type referrers map[rules.RootReference]*proxylease.Referrer

func (h *HiddenReads) wanted() referrers {
	h.mu.Lock()
	defer h.mu.Unlock()
	wanted := referrers{}
	for _, e := range h.objects {
		if needsSearch(e) {
			wanted[e.seen.root.Value()] = nil
		}
	}
	return wanted
}

func (h *HiddenReads) record(found referrers) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range h.objects {
		if referrer, searched := found[e.seen.root.Value()]; searched {
			e.seen.searched, e.seen.referrer = true, referrer
		}
	}
}

// search goes through the shard's roots wherever the operator watches them, which is where it may list them.
func (h *HiddenReads) search(ctx context.Context, wanted referrers) {
	ctx, cancel := context.WithTimeout(ctx, searchWithin)
	defer cancel()
	watches := h.watches()
	for _, kind := range h.assignments.Configuration().Links.Roots {
		scopes := slices.DeleteFunc(slices.Clone(watches), func(w proxylease.Watch) bool { return w.GroupKind != kind.GroupKind })
		if len(scopes) == 0 {
			scopes = []proxylease.Watch{{GroupKind: kind.GroupKind}}
		}
		for _, scope := range scopes {
			if err := h.searchIn(ctx, scope, wanted); err != nil && !errors.Is(err, kinds.ErrNotInstalled) {
				h.log.Debug("cannot search for a root that names a hidden one", "kind", scope.Kind, "cause", err)
			}
		}
	}
}

func (h *HiddenReads) searchIn(ctx context.Context, scope proxylease.Watch, wanted referrers) error {
	resource, err := h.kinds.Find(ctx, scope.GroupKind)
	if err != nil {
		return err
	}
	// The pager of client-go reads ten pages ahead, which is too much memory for a sidecar.
	for options := (metav1.ListOptions{Limit: pageSize}); slices.Contains(slices.Collect(maps.Values(wanted)), nil); {
		page, err := h.roots.Resource(resource.GroupVersionResource).Namespace(scope.Namespace).List(ctx, options)
		if err != nil {
			return err
		}
		for _, object := range page.Items {
			if root := (rules.RootReference{GroupKind: scope.GroupKind, Namespace: object.GetNamespace(), Name: object.GetName()}); h.has(root) {
				wanted.findIn(root, object)
			}
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			break
		}
	}
	return nil
}

// findIn records a root as the referrer of each wanted one that its spec names.
func (r referrers) findIn(root rules.RootReference, object unstructured.Unstructured) {
	mentions := mentionsIn(object.Object["spec"], "spec", root.Namespace)
	for target, found := range r {
		for _, mention := range mentions {
			if found == nil && mention.names(target) {
				found = &proxylease.Referrer{Root: root, Path: mention.path}
			}
		}
		r[target] = found
	}
}

// mention is a field that has the form of a reference: a name, or an object with a name.
type mention struct{ path, kind, namespace, name string }

func (m mention) names(root rules.RootReference) bool {
	return m.name == root.Name && (root.Namespace == "" || m.namespace == root.Namespace) && (m.kind == "" || m.kind == root.Kind)
}

// mentionsIn walks decoded JSON. The namespace is that of the root, which a reference has unless it names another.
func mentionsIn(value any, path, namespace string) (mentions []mention) {
	switch value := value.(type) {
	case string:
		return []mention{{path: path, namespace: namespace, name: value}}
	case []any:
		for _, item := range value {
			mentions = append(mentions, mentionsIn(item, path, namespace)...)
		}
	case map[string]any:
		text := func(field string) string {
			found, _ := value[field].(string)
			return found
		}
		if text("name") != "" {
			mentions = []mention{{path, text("kind"), cmp.Or(text("namespace"), namespace), text("name")}}
		}
		for _, field := range slices.Sorted(maps.Keys(value)) {
			// A path cannot express a field with these characters, such as the key of a label.
			if field != "name" && field != "namespace" && field != "" && !strings.ContainsAny(field, `.[]{}$*\ `) {
				mentions = append(mentions, mentionsIn(value[field], path+"."+field, namespace)...)
			}
		}
	}
	return mentions
}
