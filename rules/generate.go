package rules

//go:generate go tool -modfile=../test/tools/generate/go.mod controller-gen object crd paths=. output:crd:dir=../deploy/crds
