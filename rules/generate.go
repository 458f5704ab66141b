package rules

//go:generate go tool -modfile=../test/tools/generate/go.mod controller-gen object crd paths=. output:crd:dir=../deploy/crds
//go:generate go tool -modfile=../test/tools/generate/go.mod crd-ref-docs --log-level=warn --source-path=. --renderer=markdown --config=../test/tools/generate/fields/config.yaml --templates-dir=../test/tools/generate/fields/templates --output-path=../docs/reference/fields.md
