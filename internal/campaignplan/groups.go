package campaignplan

import (
	"cmp"
	"context"
	"slices"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// Groups returns those that a request rolls, in their order, and their cluster. It needs no Kube.
func (r Reader) Groups(ctx context.Context, request campaign.Request) (groups []asg.Group, cluster string, err error) {
	for _, name := range request.Groups {
		group, err := r.group(ctx, name)
		if err != nil {
			return nil, "", err
		}
		groups = append(groups, group)
	}
	if len(groups) == 0 {
		groups, err = r.AWS.Groups(ctx)
		groups = slices.DeleteFunc(groups, func(g asg.Group) bool {
			of, selected := ownership.SelectsGroup(r.Settings, g)
			return !selected || g.Tags[managedTag] != "" || of != "" && r.Cluster != "" && of != r.Cluster
		})
		slices.SortFunc(groups, func(a, b asg.Group) int { return cmp.Compare(a.Name, b.Name) })
	}
	if err == nil && len(groups) == 0 {
		err = campaign.Refuse("the stack holds no group that it could roll", "see `drainctl doctor`")
	}
	cluster = r.Cluster
	for _, group := range groups {
		of, _ := ownership.SelectsGroup(r.Settings, group)
		cluster = cmp.Or(cluster, of)
		if of != "" && of != cluster {
			return nil, "", campaign.Refuse("group "+group.Name+" is in cluster "+of+", and a campaign takes one cluster: "+cluster,
				"name the cluster, and only its groups")
		}
	}
	return groups, cluster, err
}

const managedTag = "eks:nodegroup-name"

// RollRefusals returns what in the settings and the group itself rules a roll out.
func RollRefusals(settings config.Settings, group asg.Group, hooked bool) (refusals []Refusal) {
	_, selected := ownership.SelectsGroup(settings, group)
	action := ownership.OnTermination(settings, group.Subject())
	refuse := func(applies bool, finding, fix string) {
		if applies {
			refusals = append(refusals, Refusal{group.Name, finding, fix})
		}
	}
	refuse(group.Tags[managedTag] != "", "it belongs to an EKS managed node group, which EKS rolls itself",
		"run `aws eks update-nodegroup-version`")
	refuse(settings.Observes(), "the stack is in observe mode, so nothing would drain its instances",
		"remove `mode` from the settings, and deploy")
	refuse(!selected || !hooked, "the stack does not hold its instances, so nothing would drain them",
		"check --stack, the group's cluster tag and the settings under hooks")
	refuse(action == config.ActionIgnore || action == config.ActionCordon,
		"its action for termination is "+string(action)+", so its pods would not be moved", "set that to drain")
	for _, process := range []string{"Launch", "Terminate", "InstanceRefresh"} {
		refuse(slices.Contains(group.Suspended, process), "its process "+process+" is suspended, so a refresh would replace nothing",
			"run `aws autoscaling resume-processes --auto-scaling-group-name "+group.Name+" --scaling-processes "+process+"`")
	}
	return refusals
}

// Refusal is a reason why a group cannot be rolled, and its fix.
type Refusal struct{ Group, Finding, Fix string }

func (r Refusal) Error() string { return r.Unwrap().Error() }

// Unwrap returns it as a campaign's failure.
func (r Refusal) Unwrap() error {
	return campaign.Refuse("group "+r.Group+" cannot be rolled: "+r.Finding, r.Fix)
}

// CheckRoll returns the first thing that rules a group's roll out, or nil.
func (r Reader) CheckRoll(ctx context.Context, group asg.Group) error {
	hooks, err := r.AWS.Hooks(ctx, group.Name)
	hook, has := hooks[r.HookName()]
	if refusals := RollRefusals(r.Settings, group, has && !hook.Launch); err == nil && len(refusals) > 0 {
		return refusals[0]
	}
	return err
}

// Refresh is how a group would be rolled.
type Refresh struct {
	refresh.Plan
	Old []string
}

// Refresh plans a group's, to the given version of its launch template or with none to its own.
func (r Reader) Refresh(ctx context.Context, group asg.Group, request campaign.Request) (planned Refresh, err error) {
	planned.Plan = refresh.PlanFor(group, request.Parallel, r.Launch, request.CanaryWait)
	planned.Soak, planned.SkipMatching = request.Soak, request.SkipMatching
	target := group.Launches
	if request.To != "" {
		if len(target.Templates) == 0 {
			return planned, Refusal{group.Name, "it has no launch template whose version could be named", "roll it without a version"}
		}
		target.Templates = slices.Clone(target.Templates)
		target.Templates[0].Version = string(request.To)
		target.Templates, err = r.AWS.Numbered(ctx, target.Templates)
		if err != nil {
			return planned, err
		}
		planned.Version = target.Templates[0].Version
	}
	var noSkipping string
	if request.SkipMatching || request.To != "" {
		noSkipping, err = r.AWS.WhyNoSkipMatching(ctx, target)
	}
	switch {
	case cloud.NoSuchVersion(err):
		return planned, Refusal{group.Name, "its launch template has no version " + planned.Version, "name one that it has"}
	case err != nil:
		return planned, err
	case noSkipping != "" && (request.SkipMatching || request.Rollback):
		return planned, Refusal{group.Name, "Auto Scaling cannot tell which of its instances are up to date, since " + noSkipping,
			"roll without --skip-matching and --rollback"}
	}
	planned.Old, err = r.AWS.ToReplace(ctx, group, refresh.Refresh{SkipMatching: request.SkipMatching, Target: target})
	return planned, err
}
