package crdcheck

import (
	"fmt"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/utils/ptr"

	"shardgate.dev/shardgate/internal/preview/result"
)

type version = apiextensionsv1.CustomResourceDefinitionVersion

func findVersion(c *crd, matches func(version) bool) *version {
	if i := slices.IndexFunc(c.Spec.Versions, matches); i >= 0 {
		return &c.Spec.Versions[i]
	}
	return nil
}

func versionOf(c *crd, name string) *version {
	return findVersion(c, func(v version) bool { return v.Name == name })
}

func storageOf(c *crd) *version { return findVersion(c, func(v version) bool { return v.Storage }) }

func serves(c *crd, name string) bool {
	v := versionOf(c, name)
	return v != nil && v.Served
}

// compareVersions reports what changes outside the schemas, and says whether the API server is sure to refuse it.
func (c *comparison) compareVersions() (refused bool) {
	for _, installed := range c.installed.Spec.Versions {
		report := func(breaking bool, message string) {
			c.add(result.CRDFinding{Version: installed.Name, Message: message, Breaking: breaking})
		}
		next := versionOf(c.next, installed.Name)
		switch {
		case next == nil && slices.Contains(c.installed.Status.StoredVersions, installed.Name):
			refused = true
			report(true, "the version is removed, and objects may be stored in it, so the API server refuses the CRD: migrate them, and take it out of status.storedVersions")
		case !installed.Served:
		case !serves(c.next, installed.Name):
			report(true, "the version is no longer served: the running operator, and every manifest or client that uses it, would fail")
		default:
			before := ptr.Deref(installed.Subresources, apiextensionsv1.CustomResourceSubresources{})
			after := ptr.Deref(next.Subresources, apiextensionsv1.CustomResourceSubresources{})
			if (before.Status == nil) != (after.Status == nil) {
				report(true, "the status subresource is added or removed: the running operator could no longer write the status")
			}
			if before.Scale != nil && after.Scale == nil {
				report(true, "the scale subresource is removed: autoscalers that use it would fail")
			}
		}
	}
	if before, after := storageOf(c.installed), storageOf(c.next); after != nil && before.Name != after.Name {
		c.add(result.CRDFinding{Version: after.Name, Message: fmt.Sprintf("objects are stored in this version instead of %s: the installed CRD can be put back only if it has this version too", before.Name)})
	}
	if before, after := c.installed.Spec.Conversion.Strategy, c.next.Spec.Conversion.Strategy; before != after {
		c.add(result.CRDFinding{Message: fmt.Sprintf("the conversion strategy changes from %s to %s", before, after)})
	}
	return refused
}
