VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)

DIST ?= dist
PLATFORMS ?= linux/amd64 linux/arm64
RELEASE_ENV ?= CGO_ENABLED=0
RELEASE_FLAGS ?= -trimpath
RELEASE_LDFLAGS ?= -s -w

.PHONY: build image dist release-binaries test bench chaos fuzz demo node tools generate lint

# Writes bin/shardgate.
build:
	go build -ldflags '-X main.version=$(VERSION)' -o bin/shardgate ./cmd/shardgate

# Writes dist/shardgate-image.tar, an OCI archive of the linux platforms.
image: release-binaries
	go run ./deploy/release image '$(DIST)' '$(VERSION)' $(PLATFORMS)

# Writes the binaries, the chart and their checksums to dist/.
dist: release-binaries
	go run ./deploy/release dist '$(DIST)' '$(VERSION)' $(PLATFORMS)

release-binaries:
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; \
		$(RELEASE_ENV) GOOS=$$os GOARCH=$$arch go build $(RELEASE_FLAGS) -ldflags '$(RELEASE_LDFLAGS) -X main.version=$(VERSION)' \
			-o '$(DIST)'/shardgate-$$os-$$arch ./cmd/shardgate; \
	done

# Runs all tests. RACE=1 adds the race detector, which needs a C compiler.
# The slow packages spend much of their time waiting for leases and Pods, so they start first, and more of them run than there are cores.
TEST_PACKAGES ?= 3
SLOW_PACKAGES = ./test/e2e ./test/conformance ./test/rollout ./test/chaos ./test/controller ./test/install ./test/upgrade
# These run first, and never with the race detector. Pods miss their probes and leases if they have to share the machine,
# and their programs cannot have the detector. The others start no goroutine, and it makes them some fifty times slower.
PLAIN_PACKAGES = ./test/pods ./sharding/internal/rollout ./internal/cli/inject ./proxy/internal/wire
# Tests are short of CPU and not of memory, so they and the programs that they start collect garbage less often.
TEST = GOGC=400 go test -p $(TEST_PACKAGES) -count=1 -timeout=30m $(TESTFLAGS)
test: tools
	$(TEST) $(PLAIN_PACKAGES)
	$(TEST) $(if $(RACE),-race) $(SLOW_PACKAGES) $$(go list ./... | grep -vxF "$$(go list $(PLAIN_PACKAGES))")

# Measures against a real API server for over an hour, and prints tables. BENCH='-only list,latency' passes flags.
bench:
	go run ./test/bench $(BENCH)

# Moves units under faults MOVES times, and checks the guarantees. See docs/chaos.md.
SEED ?= 1
MOVES ?= 10000
chaos: tools
	go test -count=1 -v -timeout=0 -run='^TestChaos$$' ./test/chaos -seed=$(SEED) -moves=$(MOVES)

# Fuzzes each parser whose target matches FUZZ, for FUZZTIME. FUZZFLAGS='-test.parallel=1' passes flags.
# `go test -fuzz` counts coverage in every dependency, and goes over all those counters for each input. This
# counts it in the parsers alone. It also limits the shrinking of each new input, which can take a minute.
FUZZ ?= Fuzz
FUZZTIME ?= 5m
fuzz:
	go test -c -gcflags=-d=libfuzzer -o bin/wire.test ./proxy/internal/wire
	set -e; bin='$(CURDIR)/bin'; cd proxy/internal/wire; for target in $$("$$bin/wire.test" -test.list='$(FUZZ)' | grep '^Fuzz'); do \
		echo "$$target"; \
		"$$bin/wire.test" -test.run='^$$' -test.fuzz="^$$target\$$" -test.fuzztime=$(FUZZTIME) -test.fuzzminimizetime=200x \
			-test.fuzzcachedir="$$bin/fuzz" $(FUZZFLAGS); \
	done

# Runs two operator versions side by side. KEEP=1 leaves them running.
demo:
	go run ./test/demo $(if $(KEEP),--keep)

# Runs a cluster with real Pods until it is interrupted, and prints how to use it.
node:
	go run ./test/node

# Builds etcd, kube-apiserver and the controllers that tests run, unless they are cached.
tools:
	go run ./test/prepare

# Rewrites the CRDs, the chart's copy of them, the deepcopy functions, and the field and command references.
generate:
	go generate ./...
	cp deploy/crds/*.yaml deploy/chart/files/crds/

# golangci-lint caches findings by a file's content, with the path at which it first saw that file. A cache shared
# between checkouts therefore reports files of other checkouts, and ignores their nolint comments once they are gone.
export GOLANGCI_LINT_CACHE ?= $(CURDIR)/bin/lint-cache
lint:
	golangci-lint run --allow-serial-runners ./...
	go vet ./...
