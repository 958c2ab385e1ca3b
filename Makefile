.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
SHELL := bash
.SHELLFLAGS := -eo pipefail -c

# One set of flags for every build, so that all of them share Go's cache. The programs are stripped, so
# compiling debug information would be wasted, as would optimizing the CDK's bindings, which only pass calls to Node.js.
export CGO_ENABLED := 0
export GOFLAGS := -trimpath -buildvcs=false -gcflags=all=-dwarf=false '-gcflags=github.com/aws/aws-cdk-go/...=-dwarf=false -N -l'

include tools.mk

# The linter's cache names each file by its full path, and finds no nolint comment in one from a checkout that is gone.
export GOLANGCI_LINT_CACHE := $(CURDIR)/$(TOOLS)/golangci-lint

# What stands in for AWS must never look for real credentials or call home.
OFFLINE := AWS_EC2_METADATA_DISABLED=true CDK_DISABLE_CLI_TELEMETRY=true
# For the deploy targets: make deploy CLUSTER=prod
CDK_CONTEXT = $(if $(CLUSTER),-c cluster=$(CLUSTER)) $(if $(CONFIG),-c config=$(CONFIG)) $(if $(STACK),-c stack=$(STACK))
need_cluster = @test -n "$(CLUSTER)$(CONFIG)$(wildcard drainer.y*ml)$(findstring cluster=,$(ARGS))" || \
	{ echo "make $@ needs the cluster: run make $@ CLUSTER=NAME, or list it in drainer.yaml" >&2; exit 1; }
VERSION ?= $(shell git describe --tags --match 'v[0-9]*' --always --dirty 2>/dev/null || echo dev)

.PHONY: help demo quick test lint bench soak soak-campaigns requests requests-short docs sandbox demo-parts real-nodes real-nodes-host deploy diff destroy logs release clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-14s  %s\n", $$1, $$2 }' Makefile

demo: ## Watch two drains on the sandbox
	@$(MAKE) --no-print-directory --silent demo-parts
	@$(OFFLINE) bin/sandbox demo

quick: ## Run the tests that need only Go, in under a minute
	$(OFFLINE) go test ./internal/... ./cmd/...

test: sandbox $(TOOLS)/oldest/.installed $(TOFU_TOOLS) ## Run the unit, template and end-to-end tests
	$(OFFLINE) go test ./...
	go build -tags=lambda.norpc -o bin/steps/ ./docs/example/silence
	cd test && go build -tags=lambda.norpc -o ../bin/steps/ ./cmd/relay
	@# One synthesis first, so that the test packages do not all compile the functions for Lambda at once.
	$(OFFLINE) npx cdk synth --quiet --no-notices --no-staging --app bin/app -c cluster=sandbox -o $(TOOLS)/cdk.out
	@# One package at a time: their stories have real deadlines, and each package alone keeps two cores busy.
	cd test && $(OFFLINE) go test -p=1 -count=1 -timeout=60m ./...

lint: sandbox $(TOOLS)/checks/.installed $(TOFU_TOOLS) ## Check the Go code, the templates, the definitions, the Terraform module and the workflow
	@unformatted=$$(gofmt -l $$(go list -f '{{.Dir}}' ./... && cd test && go list -f '{{.Dir}}' ./...)); \
		test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	go build ./... && go vet ./... && $(CHECKS)/golangci-lint run ./...
	cd test && go vet ./... && $(CHECKS)/golangci-lint run --build-tags realnodes --config ../.golangci.yml ./...
	rm -rf $(TOOLS)/lint
	$(OFFLINE) npx cdk synth --quiet --no-notices --no-staging -c config=test/every-setting.yaml -o $(TOOLS)/lint
	$(OFFLINE) bin/release -template-only -out $(TOOLS)/lint/release
	$(OFFLINE) $(CFN_LINT) --ignore-checks W3005 --template $(TOOLS)/lint/*.template.json $(TOOLS)/lint/release/node-drainer.*.json
	@# AWS's validator passes malformed paths and ARNs, and names that are too long, so asl-validator runs too.
	bin/sandbox definition --dir $(TOOLS)/lint/definitions $(TOOLS)/lint | xargs -n 1 test/node_modules/.bin/asl-validator --json-path
	node test/definition/validate.js $(TOOLS)/lint/definitions/*.json
	$(TOFU) fmt -check -diff -recursive deploy/terraform test/terraform
	cd deploy/terraform && $(TOFU) validate && $(TOFU) test -var release_dir=$(CURDIR)/$(TOOLS)/lint/release
	cd deploy/terraform/modules/rbac && $(TOFU) validate && $(TOFU) test
	$(CHECKS)/actionlint

bench: sandbox ## Measure speed, cost, size and scale (ARGS=-help lists the options)
	cd test && $(OFFLINE) go run ./bench $(ARGS)

soak: sandbox soak-campaigns ## Run 1,000 drains in one world, under seeded faults, after the campaigns
	cd test && $(OFFLINE) go test -count=1 -timeout=3h -v ./soak -run '^TestSoak$$' -drains=1000 $(ARGS)

soak-campaigns: sandbox ## Run 20 campaigns under those faults, and stop, pause and interrupt them
	cd test && $(OFFLINE) go test -count=1 -timeout=1h -v ./soak -run '^TestCampaigns$$' -campaigns=20 $(ARGS)

requests: real-nodes ## Count the requests that drains lose on real nodes (Linux, root)
	$(OFFLINE) bin/requests $(ARGS)

requests-short: real-nodes ## The same for one scale-in, and check that a killed run leaves nothing behind
	cd test && $(OFFLINE) go test -count=1 -tags=realnodes ./requests
	$(OFFLINE) bin/requests -cases scale-in -drains 1 -hubs 1

real-nodes: real-nodes-host demo-parts $(TOOLS)/kubelet/.installed $(TOOLS)/debian/.installed
	go build -ldflags='-s -w' -o bin/ ./cmd/drainctl
	cd test && go build -ldflags='-s -w' -o ../bin/ ./cmd/webapp ./requests

real-nodes-host:
	@test "$$(uname)" = Linux || { echo "make requests needs Linux: it runs real kubelets, in namespaces" >&2; exit 1; }
	@test "$$(id -u)" = 0 || { echo 'make requests needs root, to make namespaces: sudo env "PATH=$$PATH" make requests' >&2; exit 1; }

docs: sandbox ## Write the generated parts of the docs again
	cd test && $(OFFLINE) go test -count=1 ./manual -update
	cd test && $(OFFLINE) go test -count=1 ./ship -run '^TestDrainctlsPolicyIsTheManualsTable$$' -update

sandbox: demo-parts $(TOOLS)/awscli/.installed node_modules/.installed ## Build bin/sandbox, bin/drainctl and all that they need
	go build -ldflags='-s -w' -o bin/ ./infra/app ./cmd/drainctl

demo-parts: $(TOOLS)/conda/.installed test/node_modules/.installed $(TOOLS)/bin/kwok $(TOOLS)/bin/etcd
	@echo "Compiling the Lambda functions for this machine"
	go build -tags=lambda.norpc -ldflags='-s -w' -o bin/functions/ ./cmd/bootstrap
	@echo "Compiling the CDK stack"
	go build -ldflags='-s -w' -o bin/ ./infra/release
	@echo "Compiling the sandbox, which stands in for AWS"
	cd test && go build -ldflags='-s -w' -o ../bin/ ./cmd/sandbox

deploy diff: node_modules/.installed
deploy: ## Deploy to your AWS account: CLUSTER=NAME, or a drainer.yaml
	$(need_cluster)
	npx cdk deploy $(CDK_CONTEXT) $(ARGS)

diff: ## Show what a deploy with the same CLUSTER or drainer.yaml would change
	$(need_cluster)
	npx cdk diff $(CDK_CONTEXT) $(ARGS)

# Deleting goes by the stack's name alone, but the app wants a cluster before it tells that name.
destroy: override CLUSTER := $(or $(CLUSTER),any)
destroy: node_modules/.installed ## Let running drains end, take the hooks off, and delete the stack
	npx cdk destroy $(CDK_CONTEXT) $(ARGS)

logs: ## Follow the functions' logs
	go run ./cmd/drainctl logs --follow $(if $(STACK),--stack $(STACK)) $(ARGS)

release: ## Build the files of a release into dist/
	$(call need,node,Node.js 22 or later)
	rm -rf dist
	$(OFFLINE) go run ./infra/release -version $(VERSION) -out dist $(ARGS)

clean: ## Remove what the other targets installed or built
	rm -rf $(TOOLS) bin dist cdk.out node_modules test/node_modules
