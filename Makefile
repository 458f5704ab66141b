VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

.PHONY: build test demo tools generate lint

# Writes bin/shardgate.
build:
	go build -ldflags '-X main.version=$(VERSION)' -o bin/shardgate ./cmd/shardgate

# Runs all tests. RACE=1 adds the race detector, which needs a C compiler.
test: tools
	go test $(if $(RACE),-race) -count=1 -timeout=30m ./...

# Runs two operator versions side by side. KEEP=1 leaves them running.
demo:
	go run ./test/demo $(if $(KEEP),--keep)

# Builds etcd, kube-apiserver and the controllers that tests run, unless they are cached.
tools:
	go run ./test/prepare

# Rewrites the CRDs, the chart's copy of them, and the deepcopy functions.
generate:
	go generate ./...
	cp deploy/crds/*.yaml deploy/chart/files/crds/

lint:
	golangci-lint run --allow-serial-runners ./...
	go vet ./...
