package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

const (
	campaignSettings = "{campaigns: {allow: [reboot]}, drain: {maxConcurrent: 20}}"
	campaignReboot   = 10 * time.Second
)

func (b *bench) campaign(ctx context.Context) error {
	own, err := b.withSettings(ctx, "campaign", campaignSettings)
	if err != nil {
		return err
	}
	var options sandbox.Options
	options.Account.RebootTime = campaignReboot
	return own.onOwnSite(ctx, options, func(ctx context.Context, r *rig) error {
		if err := r.AllowReplaceFirst(ctx, namespace); err != nil {
			return err
		}
		result := rolled{nodes: max(b.sized(100), nodesPerMix)}
		group, err := r.openFleet(ctx, result.nodes, account.Region+"a", account.Region+"b", account.Region+"c")
		if err != nil {
			return err
		}
		chores, done := context.WithCancel(ctx)
		var house errgroup.Group
		house.Go(func() error { return group.keepHouse(chores) })
		err = own.drainctl(ctx, r, "drain", "--all", "--then", "reboot", "--parallel", "10%", "--yes")
		done()
		if err := errors.Join(err, house.Wait(), group.awaitReady(ctx), result.judge(ctx, group)); err != nil {
			return err
		}
		b.reportCampaign(r, result)
		return nil
	})
}

func (b *bench) reportCampaign(r *rig, f rolled) {
	all := r.StepFunctions.Executions()
	own := all[slices.IndexFunc(all, func(e stepfunctions.Execution) bool { return e.StateMachineARN == r.CampaignMachineARN() })]
	largest, rebooted := 0, 0
	for _, state := range own.States {
		largest = max(largest, len(state.Output))
	}
	for _, node := range r.Nodes() {
		if len(r.Account.Instance(node.InstanceID).Reboots) == 1 {
			rebooted++
		}
	}
	b.heading(fmt.Sprintf("Scale: a campaign that reboots %d nodes", f.nodes))
	b.text("Three zones, 10%% at a time after the canary, with the workloads of the rolls. A reboot takes %s. "+
		"It took %.0f s and %d transitions of its own, and each pod moved %.2f times.",
		campaignReboot, own.Stopped.Sub(own.Started).Seconds(), own.Transitions, f.evictionsPerPod)
	harm := f.brokenBudgets + f.failed + f.marksLeft
	b.targets("campaign",
		target{"nodes rebooted once", fmt.Sprint(rebooted), fmt.Sprint(f.nodes), rebooted == f.nodes},
		target{"unserved; broken budgets, failures and marks", fmt.Sprint(f.unserved, "; ", harm), "0", f.unserved == 0 && harm == 0},
		target{"events in its history", fmt.Sprint(len(own.History)), "< 25,000", len(own.History) < 25_000},
		target{"its largest state", fmt.Sprintf("%d KiB", largest>>10), "< 256 KiB", largest < 256<<10})
}
