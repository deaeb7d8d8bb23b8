GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
PYTHON_TOOLS  ?= bin/python-tools
KILLS         ?= 200
SEED          ?= 1

build muster lint lab chaos bench: export CGO_ENABLED = 0

.PHONY: build muster demo reference test lint lab chaos bench

# muster, and each service by itself, into bin/.
build:
	go build -o bin/ ./cmd/... ./services/...

muster:
	go build -o bin/ ./cmd/muster

demo: muster
	bin/muster demo

# The schemas, and the pages that list actions and subjects.
reference:
	go run ./internal/reference

# The race detector needs a C compiler. The tests run without it where there is none.
test:
	go test $(if $(filter 1,$(shell go env CGO_ENABLED)),-race) ./...

lint: $(PYTHON_TOOLS)/installed
	$(GOLANGCI_LINT) run ./... ./lab/...
	$(PYTHON_TOOLS)/bin/ruff check --no-cache lab deploy/salt
	$(PYTHON_TOOLS)/bin/ruff format --no-cache --check lab deploy/salt
	$(PYTHON_TOOLS)/bin/mypy --strict --cache-dir=/dev/null lab
	$(PYTHON_TOOLS)/bin/mypy --cache-dir=/dev/null --config-file deploy/salt/pyproject.toml

$(PYTHON_TOOLS)/installed:
	python3 -m venv $(PYTHON_TOOLS)
	$(PYTHON_TOOLS)/bin/pip install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
	touch $@

# One package at a time, since the peers need the processor. See lab/README.md.
lab: build
	go test -p 1 -count 1 -timeout 20m ./lab/...

chaos: build
	go test -count 1 -timeout 3h -v ./lab/chaos -kills $(KILLS) -seed $(SEED)

# Each beside its peer. See docs/performance.md.
bench: build
	go test -p 1 -timeout 1h -run '^$$' -bench . -benchtime 1x ./... ./lab/...
