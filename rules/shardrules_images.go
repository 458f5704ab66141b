package rules

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// ImageGlobs are patterns for container images.
// ---
// A Shard holds them by pointer, so that programs can still compare Shards with ==. The methods accept nil.
//
// +kubebuilder:validation:MaxItems=32
// +kubebuilder:validation:items:MaxLength=512
type ImageGlobs []string

// imageGlobSyntax allows the characters of an image reference, and *.
var imageGlobSyntax = regexp.MustCompile(`^[-\w.:/@+*]+$`)

// ImageGlob returns a glob for an image that still matches when the image is pulled from another registry.
func ImageGlob(image string) string {
	return "*/" + path.Base(image)
}

// ShardOfImage returns the first shard that has a glob for the image.
func (s *ShardRulesSpec) ShardOfImage(image string) (name string, found bool) {
	for _, shard := range s.Shards {
		if shard.Images.Match(image) {
			return shard.Name, true
		}
	}
	return "", false
}

// List returns the globs.
func (g *ImageGlobs) List() []string {
	if g == nil {
		return nil
	}
	return *g
}

// Match reports whether any of the globs matches the image.
func (g *ImageGlobs) Match(image string) bool {
	return slices.ContainsFunc(g.List(), func(glob string) bool {
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*") + "$")
		// The added slash lets */name match an image that names no registry.
		return slices.ContainsFunc(spellings(image), func(s string) bool { return pattern.MatchString(s) || pattern.MatchString("/"+s) })
	})
}

// spellings returns the image and, if it has a digest, the image by its tag alone and by its digest alone.
// Policy engines add the digest to the image of a Pod, which must not move the Pod to another shard.
func spellings(image string) []string {
	tagged, digest, pinned := strings.Cut(image, "@")
	if !pinned {
		return []string{image}
	}
	registry, nameAndTag := path.Split(tagged)
	name, _, _ := strings.Cut(nameAndTag, ":")
	return []string{image, tagged, registry + name + "@" + digest}
}

func (g *ImageGlobs) validate() error {
	for _, glob := range g.List() {
		if !imageGlobSyntax.MatchString(glob) {
			return fmt.Errorf("%q is not a glob for an image: write one such as */operator:1.2.*", glob)
		}
	}
	return nil
}
