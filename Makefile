# Everything here needs Go and make alone, except test-all and bench (see docs/development.md).
export CGO_ENABLED := 0

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
TOOL := go run ./test/tools
CONTROL_PLANE := etcd kube-apiserver kube-scheduler kube-controller-manager kubectl

.PHONY: build demo test test-all test-external test-race soak bench lint generate image dist control-plane

build:
	go build -ldflags '-X main.version=$(VERSION)' -o bin/purlin ./cmd/purlin

control-plane:
	@$(TOOL) $(CONTROL_PLANE) >/dev/null

demo: control-plane
	@echo 'Building Purlin and the demo (a first build takes minutes)' >&2
	@$(MAKE) --no-print-directory build
	@go build -o bin/demo ./test/demo
	@exec bin/demo

test: control-plane
	@$(TOOL) helm controller-gen >/dev/null
	@echo 'Building Purlin and its tests (a first build takes minutes)' >&2
	go test -timeout 40m ./...

test-all: test test-external test-race

# The race detector needs a C compiler. Two tests of memory limits run only in "make test", because the detector's
# own memory would count against those limits.
test-race: control-plane
	CGO_ENABLED=1 go test -race -timeout 30m -skip '^(TestGuestsThatFail|TestAnEvaluationCannotBuildHugeValues)$$' \
		./engine/... ./plugins/... ./policies/... ./ui/...
	CGO_ENABLED=1 GOFLAGS="$$(go env GOFLAGS) -race" go test -timeout 30m -run '^TestScaleUp$$' ./test/e2e

# The tests that need a program other than Go. They carry the build tag "external" and are named TestExternal*.
test-external: control-plane
	go test -timeout 30m -tags external -run '^TestExternal' $$(git grep -l --untracked '^//go:build external' -- '*_test.go' | xargs -n1 dirname | sort -u | sed 's|^|./|')

SEEDS ?= 20
soak: control-plane
	go test -timeout 0 -count 1 -v -run '^TestFaults' ./test/e2e -args -seeds $(SEEDS)

bench: build control-plane
	cd test/peer && go build -o ../../bin/peer .
	go run ./test/bench $(ONLY)

lint:
	go vet -tags external ./...
	"$$($(TOOL) golangci-lint)" run

# The reference pages come last, since they are made from the rest.
generate:
	go generate ./engine/... ./plugins/... ./policies/...
	go generate ./cmd/...

image:
	go run ./test/release image -version '$(VERSION)' $(if $(PUSH),-push '$(PUSH)')

dist:
	go run ./test/release dist -version '$(VERSION)'
