package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/internal/refresh"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/child"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

const (
	rollSettings = "{launch: {enabled: true}, drain: {maxConcurrent: 50}, refresh: {markNodes: %t}}"
	rollBoot     = 45 * time.Second
	// rollPodTime is one pod's start and another's exit, in either order.
	rollPodTime  = 5 * time.Second
	surgePercent = 10
	// callNoise is how far two equal rolls differ, by how often a waiting drain happens to look.
	callNoise = 1.1
)

// The kinds of calls. The last is counted apart: a longer roll spreads it over more drains, which would
// hide growth elsewhere.
const (
	kubernetesCalls = "Kubernetes"
	awsCalls        = "AWS"
	signInCalls     = "Signing in, once a process"
)

// The ways to roll, besides byFloor.
const (
	helped  = "nodes"
	helpOff = "with the help off"
)

// rolled is what one roll came to.
type rolled struct {
	nodes int
	way   string

	took, needs, unserved            time.Duration
	evictionsPerPod                  float64
	failed, brokenBudgets, marksLeft int
	// calls holds the stack's calls per node, by kind and then by name.
	calls map[string]map[string]float64
}

func (b *bench) roll(ctx context.Context) error {
	noStack := *b
	noStack.template = nil
	stacks := map[string]*bench{byFloor: &noStack}
	for way, marks := range map[string]bool{helped: true, helpOff: false} {
		var err error
		if stacks[way], err = b.withSettings(ctx, fmt.Sprint("roll-", marks), fmt.Sprintf(rollSettings, marks)); err != nil {
			return err
		}
	}
	inEachWay := func(nodes int) []*rolled {
		return []*rolled{{nodes: nodes, way: helped}, {nodes: nodes, way: helpOff}, {nodes: nodes, way: byFloor}}
	}
	small, large := inEachWay(max(b.sized(50), nodesPerMix)), inEachWay(b.sized(500))
	// The small ones mostly wait for instances to boot, so they share the machine.
	for _, together := range [][]*rolled{small, large[:1], large[1:2], large[2:]} {
		err := each(ctx, len(together), together, func(ctx context.Context, result *rolled) error {
			own, options := stacks[result.way], sandbox.Options{BootTime: rollBoot / time.Duration(b.shrink)}
			options.Account.Refresh.WaitsForHooks = true
			return own.onOwnSite(ctx, options, func(ctx context.Context, r *rig) error { return result.measure(ctx, own, r, options.BootTime) })
		})
		if err != nil {
			return err
		}
	}
	b.reportRolls(slices.Concat(small, large))
	return nil
}

func (f *rolled) measure(ctx context.Context, b *bench, r *rig, boot time.Duration) error {
	if err := r.AllowReplaceFirst(ctx, namespace); err != nil {
		return err
	}
	group, err := r.openFleet(ctx, f.nodes, account.Zone)
	if err != nil {
		return err
	}
	chores, done := context.WithCancel(ctx)
	var house errgroup.Group
	house.Go(func() error { return group.keepHouse(chores) })
	began := time.Now()
	switch f.way {
	case helped:
		err = b.drainctl(ctx, r, "roll", sandbox.GroupName, "--yes")
	case helpOff:
		err = rollByAPI(ctx, r)
	default:
		err = rollByFloor(ctx, group)
	}
	latest, unread := latestRefresh(ctx, r)
	if done(); errors.Join(err, unread, house.Wait()) != nil {
		return fmt.Errorf("the roll of %d nodes: %w", f.nodes, errors.Join(err, unread, house.Wait()))
	}
	batch := max(f.nodes*surgePercent/100, 1)
	batches := 1 + (f.nodes-refresh.Canaries(f.nodes, f.nodes)+batch-1)/batch
	f.took, f.needs = latest.EndTime.Sub(*latest.StartTime), time.Duration(batches)*(boot+rollPodTime)
	if err := errors.Join(group.awaitReady(ctx), r.awaitQuiet(ctx)); err != nil {
		return err
	}
	err = errors.Join(f.judge(ctx, group), f.countCalls(r, began))
	log.Printf("roll: %s: %s, %.3f evictions per pod", f, f.took, f.evictionsPerPod)
	return err
}

func (b *bench) drainctl(ctx context.Context, r *rig, args ...string) error {
	var said strings.Builder
	command := exec.CommandContext(ctx, b.checkout.Path("bin", "drainctl"), args...)
	command.Env, command.Stdout, command.Stderr = r.Environ(), &said, &said
	if err := errors.Join(child.Start(command), command.Wait()); err != nil {
		return fmt.Errorf("%w: %s", err, said.String()[max(said.Len()-4000, 0):])
	}
	return nil
}

// rollByAPI starts the same refresh as drainctl does, which then is nobody's roll.
func rollByAPI(ctx context.Context, r *rig) error {
	_, err := autoscaling.NewFromConfig(r.AWSConfig()).StartInstanceRefresh(ctx, &autoscaling.StartInstanceRefreshInput{
		AutoScalingGroupName: new(sandbox.GroupName),
		Preferences: &types.RefreshPreferences{
			MinHealthyPercentage: new(int32(100)), MaxHealthyPercentage: new(int32(100 + surgePercent)),
			CheckpointPercentages: []int32{refresh.CanaryPercent, 100}, CheckpointDelay: new(int32(0)),
		},
	})
	ctx, cancel := context.WithTimeout(ctx, 3*patience)
	defer cancel()
	for refresh := (types.InstanceRefresh{}); err == nil && refresh.EndTime == nil; {
		if err = sleep(ctx, time.Second); err == nil {
			refresh, err = latestRefresh(ctx, r)
		}
	}
	return err
}

func latestRefresh(ctx context.Context, r *rig) (types.InstanceRefresh, error) {
	output, err := autoscaling.NewFromConfig(r.AWSConfig()).DescribeInstanceRefreshes(ctx, &autoscaling.DescribeInstanceRefreshesInput{AutoScalingGroupName: new(sandbox.GroupName)})
	if err != nil || len(output.InstanceRefreshes) == 0 {
		return types.InstanceRefresh{}, errors.Join(err, errors.New("no refresh could be read"))
	}
	return output.InstanceRefreshes[0], nil
}

func (f *rolled) judge(ctx context.Context, group *fleet) (err error) {
	// Each pod that was evicted has a successor.
	f.evictionsPerPod = float64(len(group.pods.Lives())-group.podCount) / float64(group.podCount)
	for _, name := range group.services {
		f.unserved += group.witness.Unserved(name)
	}
	for _, overdrawn := range group.overdrawn {
		if overdrawn() {
			f.brokenBudgets++
		}
	}
	for _, e := range group.StepFunctions.Executions() {
		if e.Status != stepfunctions.Succeeded || strings.Contains(e.Name, "-termination-") && !drained(e) {
			f.failed++
		}
	}
	f.marksLeft, err = group.markedNodes(ctx)
	return err
}

func (f *rolled) countCalls(r *rig, start time.Time) error {
	f.calls = map[string]map[string]float64{kubernetesCalls: {}, awsCalls: {}, signInCalls: {}}
	entries, err := r.Audit()
	for _, e := range entries {
		if !e.Time.Before(start) {
			f.calls[kubernetesCalls][e.Verb+" "+path.Join(e.Resource, e.Subresource)] += 1 / float64(f.nodes)
		}
	}
	for _, call := range r.Account.Calls() {
		kind := awsCalls
		if strings.HasPrefix(call.Action, "sts:") || call.Action == "eks:DescribeCluster" {
			kind = signInCalls
		}
		if !call.Time.Before(start) && call.Role != account.AdminARN {
			f.calls[kind][call.Action] += 1 / float64(f.nodes)
		}
	}
	return err
}

func (f *rolled) total(kind string) (calls float64) {
	for _, count := range f.calls[kind] {
		calls += count
	}
	return calls
}

// beyond returns by how many percent the roll took longer than the given time.
func (f *rolled) beyond(least time.Duration) float64 {
	return 100 * (f.took.Seconds()/least.Seconds() - 1)
}

func (f *rolled) String() string { return fmt.Sprint(f.nodes, " ", f.way) }

func (b *bench) reportRolls(rolls []*rolled) {
	small, large := rolls[0], rolls[3]
	floors := map[*rolled]*rolled{small: rolls[2], large: rolls[5]}
	b.heading(fmt.Sprintf("Scale: rolls of %d and %d nodes", small.nodes, large.nodes))
	b.text("One run each, %d%% at a time after the canary, with the launch hook. The refresh waits for the termination hook, and an "+
		"instance boots in %s. Each %d nodes run two single replicas, two pairs, a StatefulSet of two under maxUnavailable 1, and a Deployment of 12 under "+
		"maxUnavailable 3. With the help off, the same refresh is started through the API, with refresh.markNodes: false. The floor is that refresh "+
		"with no stack, and a bare loop that evicts the moment a budget allows or, without one, another replica is Ready. "+
		"It too replaces an only replica first, and waits until the pods that it has moved are Ready. "+
		"The sum is one boot, one pod start and one pod exit for each batch. Booting and pods need at least the longer of the two.", surgePercent, rollBoot/time.Duration(b.shrink), nodesPerMix)
	var rows [][]string
	row := func(name string, cell func(*rolled) string) {
		rows = append(rows, []string{name})
		for _, f := range rolls {
			rows[len(rows)-1] = append(rows[len(rows)-1], cell(f))
		}
	}
	row("Measure", (*rolled).String)
	row("Evictions per pod", func(f *rolled) string { return fmt.Sprintf("%.3f", f.evictionsPerPod) })
	row("Seconds unserved, of all Services", func(f *rolled) string { return fmt.Sprintf("%.1f", f.unserved.Seconds()) })
	row("Broken budgets, drains not drained, marked Nodes", func(f *rolled) string { return fmt.Sprint(f.brokenBudgets, ", ", f.failed, ", ", f.marksLeft) })
	row("Seconds (the sum)", func(f *rolled) string { return fmt.Sprintf("%.0f (%.0f)", f.took.Seconds(), f.needs.Seconds()) })
	for _, kind := range []string{kubernetesCalls, awsCalls, signInCalls} {
		row("**"+kind+"**, calls per node", func(f *rolled) string { return fmt.Sprintf("**%.1f**", f.total(kind)) })
		names := maps.Clone(small.calls[kind])
		maps.Copy(names, large.calls[kind])
		for _, name := range slices.Sorted(maps.Keys(names)) {
			row(name, func(f *rolled) string { return fmt.Sprintf("%.1f", f.calls[kind][name]) })
		}
	}
	b.table(rows)

	var targets []target
	for _, f := range []*rolled{small, large} {
		harm := f.brokenBudgets + f.failed + f.marksLeft
		targets = append(targets,
			target{f.String() + ": evictions per pod", fmt.Sprintf("%.3f", f.evictionsPerPod), "≤ 1.05", f.evictionsPerPod <= 1.05},
			target{f.String() + ": unserved; broken budgets, failures and marks", fmt.Sprint(f.unserved, "; ", harm), "0", f.unserved == 0 && harm == 0})
	}
	// The large roll fills a small machine's processors with the control plane, so its time is reported and not judged.
	added := func(f *rolled) float64 { return f.beyond(max(f.needs, floors[f].took)) }
	b.text("%s: %.1f%% added (%.1f%% to the sum).", large, added(large), large.beyond(large.needs))
	targets = append(targets, target{
		small.String() + ": time added", fmt.Sprintf("%.1f%% (%.1f%% to the sum)", added(small), small.beyond(small.needs)), "≤ 10%", added(small) <= 10,
	})
	steady := func(what string, of func(*rolled) float64) {
		targets = append(targets, target{
			what + " per node", fmt.Sprintf("%.1f to %.1f", of(small), of(large)), fmt.Sprintf("no growth (≤ %.1f ×, for noise)", callNoise), of(large) <= of(small)*callNoise,
		})
	}
	steady("Kubernetes calls", func(f *rolled) float64 { return f.total(kubernetesCalls) })
	steady("AWS calls", func(f *rolled) float64 { return f.total(awsCalls) })
	steady("Seconds", func(f *rolled) float64 { return f.took.Seconds() / float64(f.nodes) })
	b.targets("roll", targets...)
}
