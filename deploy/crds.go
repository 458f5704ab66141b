// Package deploy embeds the manifests that the shardgate binary installs.
package deploy

import "embed"

// CRDs holds the CustomResourceDefinitions, one a file, under crds/.
//
//go:embed crds/*.yaml
var CRDs embed.FS
