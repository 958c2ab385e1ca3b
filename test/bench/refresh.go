package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

const (
	refreshPods           = 2
	refreshBudgets        = 5
	refreshMaxUnavailable = 4
	// callNoise is how far two equal refreshes differ, by how often a queued drain happens to look.
	callNoise = 1.1
)

// The kinds of calls. The last two are counted apart.
const (
	kubernetesCalls = "Kubernetes"
	awsCalls        = "AWS"
	findingCalls    = "Finding the Node"
	signInCalls     = "Signing in, once a process"
)

// refreshed is what one refresh came to.
type refreshed struct {
	nodes, drained, failed int
	hooksCompleted         int
	mostUnavailable        int
	took                   time.Duration
	// calls holds the calls per drain, by kind and then by name.
	calls map[string]map[string]float64
}

func (b *bench) refresh(ctx context.Context) error {
	batch := b.sized(50)
	small, large := &refreshed{nodes: batch}, &refreshed{nodes: b.sized(500)}
	for _, result := range []*refreshed{small, large} {
		err := b.onOwnSite(ctx, sandbox.Options{}, func(ctx context.Context, r *rig) error { return result.measure(ctx, r, batch) })
		if err != nil {
			return fmt.Errorf("%d nodes: %w", result.nodes, err)
		}
	}
	b.reportRefresh(small, large)
	return nil
}

func (f *refreshed) measure(ctx context.Context, r *rig, batchSize int) error {
	lanes := lanesLike(lane{pods: refreshPods}, f.nodes)
	covered := map[string]int{}
	for i, l := range lanes {
		l.budget = fmt.Sprint("service-", i%refreshBudgets)
		covered[l.budget] += l.pods
	}
	if err := r.open(ctx, lanes...); err != nil {
		return err
	}
	lowestReady := map[string]func() int{}
	for budget := range covered {
		if err := r.addBudget(ctx, budget, refreshMaxUnavailable); err != nil {
			return err
		}
		lowestReady[budget] = r.pods.LowestReady(map[string]string{budgetLabel: budget})
	}

	start, replaced := time.Now(), 0
	for batch := range slices.Chunk(lanes, batchSize) {
		if err := f.replace(ctx, r, batch); err != nil {
			return err
		}
		replaced += len(batch)
		log.Printf("refresh: %s nodes replaced", outOf(replaced, f.nodes))
	}
	f.took = time.Since(start)
	if err := r.awaitQuiet(ctx); err != nil {
		return err
	}

	for budget, pods := range covered {
		f.mostUnavailable = max(f.mostUnavailable, pods-lowestReady[budget]())
	}
	for _, e := range r.StepFunctions.Executions() {
		if e.Status != stepfunctions.Succeeded {
			f.failed++
		}
	}
	for _, action := range r.Account.LifecycleActions("") {
		if action.Ending == account.Completed {
			f.hooksCompleted++
		}
	}
	return f.countCalls(r, start)
}

// replace does one batch as an instance refresh does: launch, and then terminate.
func (f *refreshed) replace(ctx context.Context, r *rig, batch []*lane) error {
	if err := r.addSpares(ctx, batch...); err != nil {
		return err
	}
	if err := r.scaleIn(nodesOf(batch)...); err != nil {
		return err
	}
	ended, err := r.awaitEnds(ctx, nodesOf(batch))
	if err != nil {
		return err
	}
	var emptied []*lane
	for i, e := range ended {
		if drained(e) {
			emptied = append(emptied, batch[i])
		} else {
			log.Printf("refresh: %s did not drain its node: %s %s %s", e.Name, e.Status, e.Cause, e.Output)
		}
	}
	f.drained += len(emptied)
	return r.advance(ctx, emptied...)
}

func (f *refreshed) countCalls(r *rig, start time.Time) error {
	f.calls = map[string]map[string]float64{kubernetesCalls: {}, awsCalls: {}, findingCalls: {}, signInCalls: {}}
	entries, err := r.Audit()
	for _, e := range entries {
		kind := kubernetesCalls
		if e.Verb == "list" && e.Resource == "nodes" {
			kind = findingCalls
		}
		if !e.Time.Before(start) {
			f.calls[kind][e.Verb+" "+path.Join(e.Resource, e.Subresource)] += 1 / float64(f.nodes)
		}
	}
	for _, call := range r.Account.Calls() {
		kind := awsCalls
		// A longer refresh spreads these over more drains, which would hide growth elsewhere.
		if strings.HasPrefix(call.Action, "sts:") || call.Action == "eks:DescribeCluster" {
			kind = signInCalls
		}
		if !call.Time.Before(start) {
			f.calls[kind][call.Action] += 1 / float64(f.nodes)
		}
	}
	return err
}

func (f *refreshed) total(kind string) (calls float64) {
	for _, count := range f.calls[kind] {
		calls += count
	}
	return calls
}

func (b *bench) reportRefresh(small, large *refreshed) {
	steady := func(kind string) target {
		before, after := small.total(kind), large.total(kind)
		return target{
			fmt.Sprintf("%s calls per drain, from %d nodes to %d", kind, small.nodes, large.nodes), fmt.Sprintf("%.1f to %.1f", before, after),
			fmt.Sprintf("no growth (≤ %.1f ×, for noise)", callNoise), after <= before*callNoise,
		}
	}
	b.heading(fmt.Sprintf("Scale: a refresh of %d nodes, %d at a time", large.nodes, small.nodes))
	b.text("%d pods on each node, under %d budgets of maxUnavailable %d that span the cluster. A replacement joins for each node, and no "+
		"balancer holds them. It took %s; a refresh of %d nodes took %s.",
		refreshPods, refreshBudgets, refreshMaxUnavailable, large.took.Round(time.Second), small.nodes, small.took.Round(time.Second))
	b.targets("refresh",
		target{"Nodes drained", outOf(large.drained, large.nodes), "all", large.drained == large.nodes},
		target{"Failed executions", fmt.Sprint(large.failed), "0", large.failed == 0},
		target{"Most pods of one budget that were unavailable", fmt.Sprint(large.mostUnavailable), fmt.Sprint("≤ ", refreshMaxUnavailable), large.mostUnavailable <= refreshMaxUnavailable},
		target{"Hooks completed", outOf(large.hooksCompleted, large.nodes), "all", large.hooksCompleted == large.nodes},
		steady(kubernetesCalls), steady(awsCalls))

	rows := [][]string{{"Calls per drain", fmt.Sprint(small.nodes, " nodes"), fmt.Sprint(large.nodes, " nodes")}}
	for _, kind := range []string{kubernetesCalls, awsCalls, findingCalls, signInCalls} {
		rows = append(rows, []string{"**" + kind + "**", fmt.Sprintf("**%.1f**", small.total(kind)), fmt.Sprintf("**%.1f**", large.total(kind))})
		names := maps.Clone(small.calls[kind])
		maps.Copy(names, large.calls[kind])
		for _, name := range slices.Sorted(maps.Keys(names)) {
			rows = append(rows, []string{name, fmt.Sprintf("%.1f", small.calls[kind][name]), fmt.Sprintf("%.1f", large.calls[kind][name])})
		}
	}
	b.table(rows)
}
