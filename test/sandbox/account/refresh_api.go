package account

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

func (a *Account) startInstanceRefresh(req *request) (wire.Object, error) {
	g, err := a.findGroup(req.params["AutoScalingGroupName"])
	if err != nil {
		return nil, err
	}
	if g.latestRefresh().active() {
		return nil, badRequest("InstanceRefreshInProgress", "An Instance Refresh is already in progress and blocks the execution of this Instance Refresh.")
	}
	p, err := g.preferencesIn(req.params)
	if err == nil {
		p.version, err = a.desiredVersion(req, g)
	}
	if err != nil {
		return nil, err
	}
	return wire.Object{"InstanceRefreshId": a.startRefresh(g, p).id}, nil
}

func (g *group) preferencesIn(params wire.Params) (preferences, error) {
	const prefix = "Preferences."
	p := preferences{minHealthy: 90, maxHealthy: 100, maxGiven: g.LaunchesFirst, skipMatching: params[prefix+"SkipMatching"] == "true"}
	if g.LaunchesFirst {
		p.minHealthy, p.maxHealthy = 100, 110
	}
	_, minGiven := params[prefix+"MinHealthyPercentage"]
	_, maxGiven := params[prefix+"MaxHealthyPercentage"]
	p.minHealthy, p.maxHealthy = params.Int(prefix+"MinHealthyPercentage", p.minHealthy), params.Int(prefix+"MaxHealthyPercentage", p.maxHealthy)
	p.maxGiven = p.maxGiven || maxGiven
	p.warmup = time.Duration(params.Int(prefix+"InstanceWarmup", int(g.Warmup.Seconds()))) * time.Second
	p.checkpointDelay = time.Duration(params.Int(prefix+"CheckpointDelay", 3600)) * time.Second
	protected := params[prefix+"ScaleInProtectedInstances"]
	p.ignoresProtected, p.refreshesProtected = protected == "Ignore", protected == "Refresh"
	for _, text := range params.List(prefix + "CheckpointPercentages.member") {
		percent, _ := strconv.Atoi(text)
		if percent < 1 || percent > 100 || len(p.checkpoints) > 0 && percent <= slices.Max(p.checkpoints) {
			return p, invalid("CheckpointPercentages must ascend from 1 to 100")
		}
		p.checkpoints = append(p.checkpoints, percent)
	}
	_, delayGiven := params[prefix+"CheckpointDelay"]
	switch {
	case p.minHealthy < 0 || p.minHealthy > 100 || p.maxHealthy < 100 || p.maxHealthy > 200 || p.maxHealthy-p.minHealthy > 100:
		return p, invalid("MinHealthyPercentage must be 0 to 100, and MaxHealthyPercentage 100 to 200 and at most 100 more")
	case p.skipMatching && (g.ByRequirements || strings.HasPrefix(g.Image, "resolve:ssm:")):
		return p, invalid("SkipMatching cannot be used with InstanceRequirements, or with a Systems Manager parameter for an image")
	case maxGiven && !minGiven:
		return p, invalid("MaxHealthyPercentage needs MinHealthyPercentage")
	case delayGiven && len(p.checkpoints) == 0:
		return p, invalid("CheckpointDelay needs CheckpointPercentages")
	case p.warmup < 0 || p.checkpointDelay < 0 || p.checkpointDelay > 48*time.Hour:
		return p, invalid("InstanceWarmup or CheckpointDelay is out of range")
	}
	return p, nil
}

func (a *Account) cancelInstanceRefresh(req *request) (wire.Object, error) {
	g, err := a.findGroup(req.params["AutoScalingGroupName"])
	if err != nil {
		return nil, err
	}
	r := g.latestRefresh()
	if !r.active() {
		return nil, badRequest("ActiveInstanceRefreshNotFound", "No in progress or pending Instance Refresh found for Auto Scaling group %s", g.Name)
	}
	r.status, r.reason, r.surge = "Cancelling", "Cancelled due to user request", 0
	if req.params["WaitForTransitioningInstances"] == "false" {
		a.endRefresh(g, r, "Cancelled", "Cancelled")
	}
	return wire.Object{"InstanceRefreshId": r.id}, nil
}

func (a *Account) describeInstanceRefreshes(req *request) (wire.Object, error) {
	g, err := a.findGroup(req.params["AutoScalingGroupName"])
	if err != nil {
		return nil, err
	}
	ids := req.params.List("InstanceRefreshIds.member")
	refreshes := keep(g.refreshes, func(r *refresh) bool { return len(ids) == 0 || slices.Contains(ids, r.id) })
	slices.Reverse(refreshes)
	newestFirst := func(r *refresh) string { return fmt.Sprint(1e9 - slices.Index(g.refreshes, r) - 1) }
	refreshes, next, err := page(a, refreshes, newestFirst, req.params, byRecords(50, 100))
	return wire.Object{"InstanceRefreshes": convert(refreshes, g.describeRefresh), "NextToken": next}, err
}

func (g *group) describeRefresh(r *refresh) wire.Object {
	preferences := wire.Object{
		"MinHealthyPercentage": r.minHealthy, "InstanceWarmup": int(r.warmup.Seconds()), "SkipMatching": r.skipMatching,
		"ScaleInProtectedInstances": "Wait", "StandbyInstances": "Wait",
	}
	if r.maxGiven {
		preferences["MaxHealthyPercentage"] = r.maxHealthy
	}
	if r.ignoresProtected {
		preferences["ScaleInProtectedInstances"] = "Ignore"
	} else if r.refreshesProtected {
		preferences["ScaleInProtectedInstances"] = "Refresh"
	}
	if len(r.checkpoints) > 0 {
		preferences["CheckpointPercentages"], preferences["CheckpointDelay"] = r.checkpoints, int(r.checkpointDelay.Seconds())
	}
	described := wire.Object{
		"InstanceRefreshId": r.id, "AutoScalingGroupName": g.Name, "Status": r.status, "StatusReason": r.reason,
		"Preferences": preferences, "EndTime": wire.Optional(r.ended),
	}
	if r.version != 0 {
		described["DesiredConfiguration"] = wire.Object{"LaunchTemplate": g.template(strconv.Itoa(r.version))}
	}
	if !r.movedAt.IsZero() {
		left := len(r.left())
		described["StartTime"], described["InstancesToUpdate"] = r.started, left
		described["PercentageComplete"] = 100 - 100*left/max(len(r.old), 1)
	}
	return described
}
