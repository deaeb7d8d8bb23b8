GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.12.2
NFPM          ?= go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.47.0
GOVULNCHECK   ?= go run golang.org/x/vuln/cmd/govulncheck@v1.11.0
PYTHON_TOOLS  ?= bin/python-tools
BLOWS         ?= 300
CORRUPTIONS   ?= 200
SEED          ?= 1
FUZZTIME      ?= 10m
FOR           ?= 1h
DIST          ?= dist
ARCHES        ?= amd64 arm64
DIST_FLAGS    ?= -trimpath
COMPRESSION   ?= gzip

build muster dist lint vuln lab chaos soak bench: export CGO_ENABLED = 0

.PHONY: build muster demo dist reference test fuzz lint vuln lab chaos soak bench

# muster, and each service by itself, into bin/.
build:
	go build -o bin/ ./cmd/... ./services/...

muster:
	go build -o bin/ ./cmd/muster

demo: muster
	bin/muster demo

# Executables, Debian packages and their checksums. See docs/reference/installing.md.
dist:
	NFPM='$(NFPM)' DIST_FLAGS='$(DIST_FLAGS)' COMPRESSION='$(COMPRESSION)' deploy/dist.sh '$(DIST)' $(ARCHES)

# What follows from the workers' declarations: schemas, reference pages, deployment files and the list of their code.
reference:
	go run ./tools/reference
	go run ./tools/commands

# The race detector needs a C compiler. The tests run without it where there is none.
test:
	go test $(if $(filter 1,$(shell go env CGO_ENABLED)),-race) -timeout 20m ./... ./examples/worker/...

# Each fuzz test in turn. What one finds is kept under its package's testdata, where `make test` runs it from then on.
fuzz:
	grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z0-9_]*' cmd internal pkg services | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 100x "./$${file%/*}" || exit 1; \
	done

# install.py is not formatted, because it is part of seed disks that are compared byte by byte.
lint: $(PYTHON_TOOLS)/installed
	$(GOLANGCI_LINT) run ./... ./examples/worker/... ./lab/...
	$(PYTHON_TOOLS)/bin/ruff check --no-cache lab deploy/salt services examples
	$(PYTHON_TOOLS)/bin/ruff format --no-cache --check --exclude install.py lab deploy/salt services examples
	$(PYTHON_TOOLS)/bin/mypy --strict --cache-dir=/dev/null lab services examples
	$(PYTHON_TOOLS)/bin/mypy --cache-dir=/dev/null --config-file deploy/salt/pyproject.toml

$(PYTHON_TOOLS)/installed:
	python3 -m venv $(PYTHON_TOOLS)
	$(PYTHON_TOOLS)/bin/pip install --quiet --disable-pip-version-check ruff==0.17.8 mypy==2.5.0
	touch $@

# Known vulnerabilities in code that muster calls. It fetches Go's database of them.
vuln:
	$(GOVULNCHECK) ./...

# One package at a time, since the peers need the processor. See lab/README.md. The run with Salt 3006 leaves out the tests
# whose master is simulated.
lab: build
	go test -p 1 -count 1 -timeout 20m ./lab/...
	MUSTER_LAB_SALT=3006 go test -count 1 -timeout 20m -skip '^TestPipeline|^TestTheExampleDoesAll' ./lab/salt
	@test -n "$$MUSTER_LAB_SAMPLES" || test -e ../shared/samples || \
		echo "The tests of other people's models were skipped. See \"Samples\" in lab/README.md."

# The long forms of the lab's tests of faults. See lab/README.md.
chaos: build
	go test -count 1 -timeout 3h -v ./lab/chaos -blows $(BLOWS) -storms 6 -seed $(SEED)
	go test -count 1 -timeout 3h -v ./lab/disk -corruptions $(CORRUPTIONS) -kills 100 -seed $(SEED)
	go test -count 1 -timeout 1h -v ./lab/descriptors -hosts 5000

# Repeats runs, and fails if a service's memory, goroutines or descriptors grow. See lab/README.md.
soak: build
	go test -count 1 -timeout 0 -v ./lab/soak -for $(FOR)

# Each beside its peer. See docs/performance.md.
bench: build
	go test -p 1 -timeout 1h -run '^$$' -bench . -benchtime 1x ./... ./lab/...
