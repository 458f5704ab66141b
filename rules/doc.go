// Package rules holds Shardgate's API types, and decides which shard a spec gives a unit to. It does no I/O.
//
// Start with ShardRulesSpec. Its Compile method validates it, merges its presets and returns a Policy.
// Policy.Traits reads what matters from one root, Policy.Decide places a unit, and Policy.Configuration
// returns the part that proxies follow.
//
// The comments on the API types and their fields are what `kubectl explain` and docs/reference/fields.md show.
// Run `make generate` after changing one.
//
// +groupName=shardgate.dev
// +versionName=v1alpha1
// +kubebuilder:object:generate=true
package rules

//go:generate go tool -modfile=../test/tools/generate/go.mod controller-gen object crd paths=. output:crd:dir=../deploy/crds
//go:generate go tool -modfile=../test/tools/generate/go.mod crd-ref-docs --log-level=warn --source-path=. --renderer=markdown --config=../test/tools/generate/fields/config.yaml --templates-dir=../test/tools/generate/fields/templates --output-path=../docs/reference/fields.md
