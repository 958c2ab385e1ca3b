package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/campaignplan"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/pause"
	"github.com/nodedrainer/node-drainer/internal/refresh"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// rollCheck is what a roll would do, and what stands in its way.
type rollCheck struct {
	Group string `json:"group"`
	// Old names the instances to replace, of the group's Size.
	Old      []string `json:"old"`
	Size     int      `json:"size"`
	Canaries int      `json:"canaries"`
	AtATime  int      `json:"atATime"`
	refresh.Plan

	// Refusals keep the roll from starting, even with --yes.
	Refusals []doctor.Check `json:"refusals"`
	Warnings []doctor.Check `json:"warnings"`
	// Stalling names the instances at which the refresh would fail.
	Stalling []string   `json:"stalling"`
	Plans    []nodePlan `json:"plans"`

	cluster string
}

func (r rollCheck) blocked() bool {
	return len(r.Stalling) > 0 || slices.ContainsFunc(r.Plans, nodePlan.blocked)
}

// checkRoll takes doctor's report on everything. A campaign keeps its refresh to the windows, and a roll of drainctl's own cannot.
func (c *cli) checkRoll(
	ctx context.Context, s *stack, report doctor.Report, fleet asg.Group, request campaign.Request, byCampaign bool,
) (check rollCheck, err error) {
	check = rollCheck{Group: fleet.Name, Size: fleet.Size(), AtATime: request.Parallel.AtATime(fleet.DesiredInstances())}
	check.cluster = check.judgeStack(report, fleet)
	planned, err := campaignplan.Reader{Deployment: s.Deployment, AWS: s.aws}.Refresh(ctx, fleet, request)
	if refusal, refused := errors.AsType[campaignplan.Refusal](err); refused {
		check.refuse(refusal)
	} else if err != nil {
		return check, err
	}
	check.Plan, check.Old = planned.Plan, planned.Old
	if !byCampaign {
		check.judgeWindows(ownership.SettingsOf(s.Settings, fleet.Subject()), time.Now())
	}
	check.Canaries = refresh.Canaries(len(check.Old), check.Size)
	check.Stalling = fleet.IDs(func(m asg.Member) bool { return m.Stalls() && slices.Contains(check.Old, m.ID) })
	check.judgeGroup(ctx, s, fleet)
	if len(check.Refusals) > 0 || len(check.Old) == 0 {
		return check, nil
	}
	check.Plans, err = c.planRoll(ctx, s, check.cluster, check.Old)
	return check, err
}

func (r *rollCheck) topic() doctor.Topic { return doctor.Topic{Kind: doctor.Group, Name: r.Group} }

func (r *rollCheck) refuse(refusal campaignplan.Refusal) {
	r.Refusals = append(r.Refusals, r.topic().Fail(refusal.Finding, refusal.Fix))
}

// judgeStack takes from doctor's checks those that concern the group, and returns the group's cluster.
func (r *rollCheck) judgeStack(report doctor.Report, fleet asg.Group) string {
	settings, own := report.Settings, r.topic()
	cluster, _ := ownership.SelectsGroup(settings, fleet)
	checked := slices.ContainsFunc(report.Checks, func(check doctor.Check) bool { return check.Topic == own })
	for _, refusal := range campaignplan.RollRefusals(settings, fleet, checked) {
		r.refuse(refusal)
	}
	under := ownership.SettingsOf(settings, fleet.Subject())
	for _, check := range report.Checks {
		another := check.Kind == doctor.Group && check.Topic != own || check.Kind == doctor.Instance ||
			check.Kind == doctor.Alarm && !slices.Contains(under.Drain.Alarms, check.Name) ||
			check.Kind == doctor.Cluster && cluster != "" && check.Name != cluster
		// Advice on the group is about other replacements than a roll's.
		if !another && check.Fix != "" {
			r.Refusals = append(r.Refusals, check)
		} else if !another && check.Advice != "" && check.Topic != own {
			r.Warnings = append(r.Warnings, check)
		}
	}
	for _, id := range fleet.IDs(asg.Member.Terminating) {
		r.Warnings = append(r.Warnings, own.Warn("is terminating "+id+" already, and the roll waits for that drain",
			"see `drainctl show "+id+"`"))
	}
	if !settings.Launch.Enabled {
		r.Warnings = append(r.Warnings, own.Warn(
			"has no launch hook, so the refresh goes by its warm-up, and not by Ready Nodes or finished drains",
			"set launch.enabled, so that a bad roll stops at its first batch"))
	}
	return cluster
}

// judgeWindows is needed because Auto Scaling knows nothing of them, and takes the first instance at once.
func (r *rollCheck) judgeWindows(settings config.Settings, now time.Time) {
	const fix = "start the roll in a window, or add --soak 0s to have a campaign wait for one"
	own, opens := r.topic(), settings.Drain.Windows.OpenFrom(now)
	closed := "its drain.windows are closed until " + display.Stamp(opens)
	switch lastCall := timing.LeaveQueueAt(timing.HookLimit(now, settings.Hooks.HeartbeatTimeout.Std()), 0); {
	case opens.After(timing.PassGatesAt(lastCall, now)):
		r.Refusals = append(r.Refusals, own.Fail(closed+", and its hook cannot hold an instance for so long", fix))
	case opens.After(now):
		r.Warnings = append(r.Warnings, own.Warn(closed+", so its first instance is held until then", fix))
	}
}

// judgeGroup adds what in the group itself would keep a refresh from doing as it is asked.
func (r *rollCheck) judgeGroup(ctx context.Context, s *stack, fleet asg.Group) {
	own := r.topic()
	// Doctor reads only the pauses of clusters. A roll has never needed the right to read any.
	pauses, _ := s.aws.AllPauses(ctx, s.Name)
	for _, p := range pause.Holding(pauses, time.Now()) {
		if p.Group == fleet.Name {
			r.Warnings = append(r.Warnings, own.Warn("its drains are "+p.String(), "`"+p.ResumeCommand()+"` ends that"))
		}
	}
	if r.Size > 1 && slices.ContainsFunc(fleet.Members, func(m asg.Member) bool { return fleet.Weighted && m.Weight >= fleet.Desired }) {
		r.Warnings = append(r.Warnings, own.Warn(
			"has an instance that weighs as much as its whole desired capacity, so the refresh may replace all at once",
			"raise the desired capacity for the roll"))
	}
}

// openClusterOf prefers the context that is named after a group's cluster to the current one.
func (c *cli) openClusterOf(clusterName string) (*cluster, error) {
	c.cluster = clusterName
	k, err := c.openCluster()
	if err != nil {
		c.cluster = ""
		return c.openCluster()
	}
	return k, nil
}

func (c *cli) planRoll(ctx context.Context, s *stack, clusterName string, old []string) (plans []nodePlan, err error) {
	k, err := c.openClusterOf(clusterName)
	if err != nil {
		return nil, err
	}
	survey, err := k.survey(ctx, kube.Scope{})
	if err != nil {
		return nil, err
	}
	nodes := slices.DeleteFunc(slices.Clone(survey.Nodes), func(node *kube.Node) bool { return !slices.Contains(old, node.NamedInstance()) })
	plans, err = c.plansOf(ctx, s, survey, scenarioOf(false, true), eachAlone(nodes)...)
	// A group whose instances have all failed to join is one that needs rolling, but so it looks from the wrong cluster.
	if err == nil && len(plans) == 0 && c.kubeContext == "" {
		return nil, fmt.Errorf("context %s has no Node of these instances: name their cluster's context with --context", k.context)
	}
	return plans, err
}

func (r rollCheck) canaryText() string {
	switch {
	case r.Canaries == 0:
		return "no canary, since some are up to date: "
	case r.CanaryWait > 0:
		return fmt.Sprintf("%d first, a rest of %s, and then ", r.Canaries, r.CanaryWait)
	default:
		return fmt.Sprintf("%d first, and then ", r.Canaries)
	}
}

func podsAtStake(plans []nodePlan) string {
	var pods, blocked, outages int
	for _, plan := range plans {
		if plan.Forecast != nil {
			pods, blocked, outages = pods+len(plan.Goes)+len(plan.Blocked), blocked+len(plan.Blocked), outages+len(plan.Outages())
		}
	}
	return fmt.Sprintf("%s on %s: %d blocked, %s",
		display.Count(pods, "pod"), display.Count(len(plans), "node"), blocked, display.Count(outages, "outage"))
}

func (p *printer) rollCheck(check rollCheck) {
	var version string
	if check.Version != "" {
		version = ", with version " + check.Version + " of its launch template"
	}
	p.line("group %s: %d of %s to replace%s", check.Group, len(check.Old), display.Count(check.Size, "instance"), version)
	if len(check.Old) > 0 && len(check.Refusals) == 0 {
		p.line("  %s%d at a time, each launched before an old one goes", check.canaryText(), check.AtATime)
		p.line("  %s", podsAtStake(check.Plans))
	}
	p.section("Checks:", checkRows(slices.Concat(check.Refusals, check.Warnings)))
	p.list("Protected from scale-in, or on standby. Unless you undo that, the refresh fails after an hour:", check.Stalling...)
	p.harmByNode(check.Plans)
}
