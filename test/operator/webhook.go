package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// webhooks judges Databases. Like ECK's webhook, it reads a child from the operator's cache.
// Every answer names the version that gave it.
type webhooks struct {
	version string
	cache   client.Reader
}

func registerWebhooks(mgr manager.Manager, version string) {
	w := webhooks{version: version, cache: mgr.GetClient()}
	handlers := map[string]admission.HandlerFunc{"/default": w.setDefaults, "/validate": w.validate}
	if !w.isFirstVersion() {
		handlers["/validate-name"] = w.validateName
	}
	for path, handler := range handlers {
		mgr.GetWebhookServer().Register(path, &admission.Webhook{Handler: handler})
	}
}

func (w webhooks) isFirstVersion() bool { return strings.HasPrefix(w.version, "1.") }

// setDefaults gives a Database with no tier the default of this version.
func (w webhooks) setDefaults(_ context.Context, request admission.Request) admission.Response {
	var database unstructured.Unstructured // This keeps the fields that Database lacks.
	if err := database.UnmarshalJSON(request.Object.Raw); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if tier, _, _ := unstructured.NestedString(database.Object, "spec", "tier"); tier != "" {
		return admission.Allowed("")
	}
	if err := unstructured.SetNestedField(database.Object, "default-of-"+w.version, "spec", "tier"); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	defaulted, err := database.MarshalJSON()
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return admission.PatchResponseFromRaw(request.Object.Raw, defaulted)
}

// validate refuses the tier archive in the first version. In every version, it refuses to make a Database smaller
// than its StatefulSet. An operator that cannot see the StatefulSet lets that pass.
func (w webhooks) validate(ctx context.Context, request admission.Request) admission.Response {
	var database Database
	if err := json.Unmarshal(request.Object.Raw, &database); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if database.Spec.Tier == "archive" && w.isFirstVersion() {
		return admission.Denied(fmt.Sprintf("version %s has no tier archive", w.version))
	}
	var set appsv1.StatefulSet
	if err := w.cache.Get(ctx, client.ObjectKeyFromObject(&database), &set); client.IgnoreNotFound(err) != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	if running := ptr.Deref(set.Spec.Replicas, 0); max(database.Spec.Replicas, 1) < running {
		return admission.Denied(fmt.Sprintf("version %s cannot shrink a Database that has %d replicas", w.version, running))
	}
	return admission.Allowed("")
}

// validateName is a webhook that the first version does not have.
func (w webhooks) validateName(_ context.Context, request admission.Request) admission.Response {
	if request.Name == "reserved" {
		return admission.Denied(fmt.Sprintf("version %s reserves this name", w.version))
	}
	return admission.Allowed("")
}
