package cloud

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// StartRefresh returns the refresh's ID. It asks only once, since a second attempt could be refused for the
// refresh that the first has started.
func (a *Account) StartRefresh(ctx context.Context, group string, plan refresh.Plan) (string, error) {
	checkpoints, delay := plan.Checkpoints()
	input := &autoscaling.StartInstanceRefreshInput{AutoScalingGroupName: &group, Preferences: &types.RefreshPreferences{
		MinHealthyPercentage: new(int32(100)), MaxHealthyPercentage: new(int32(100 + plan.SurgePercent)),
		CheckpointPercentages: checkpoints, CheckpointDelay: new(int32(delay.Seconds())),
		InstanceWarmup: new(int32(plan.Warmup.Std().Seconds())), SkipMatching: &plan.SkipMatching,
	}}
	if plan.Version != "" {
		var err error
		input.DesiredConfiguration, err = a.withVersion(ctx, group, plan.Version)
		if err != nil {
			return "", err
		}
	}
	output, err := autoscaling.NewFromConfig(a.WithAttempts(1).config).StartInstanceRefresh(ctx, input)
	if err != nil {
		return "", err
	}
	return aws.ToString(output.InstanceRefreshId), nil
}

// withVersion returns all that the group launches, with another version of its template. A refresh would
// take away whatever of a mixed instances policy it is not given.
func (a *Account) withVersion(ctx context.Context, group, version string) (*types.DesiredConfiguration, error) {
	input := &autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{group}, IncludeInstances: new(false)}
	for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(autoscaling.NewFromConfig(a.config), input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, found := range page.AutoScalingGroups {
			desired := &types.DesiredConfiguration{LaunchTemplate: found.LaunchTemplate, MixedInstancesPolicy: found.MixedInstancesPolicy}
			templates := []*types.LaunchTemplateSpecification{found.LaunchTemplate}
			if mixed := found.MixedInstancesPolicy; mixed != nil && mixed.LaunchTemplate != nil {
				templates = append(templates, mixed.LaunchTemplate.LaunchTemplateSpecification)
				for _, override := range mixed.LaunchTemplate.Overrides {
					templates = append(templates, override.LaunchTemplateSpecification)
				}
			}
			for i, template := range slices.DeleteFunc(templates, func(t *types.LaunchTemplateSpecification) bool { return t == nil }) {
				// A read gives both the ID and the name, and a write takes only one.
				template.LaunchTemplateName = nil
				if i == 0 {
					template.Version = &version
				}
			}
			return desired, nil
		}
	}
	return nil, errors.New("group " + group + " has been deleted")
}

// CancelRefresh cancels the group's active refresh, and reports whether there was one. That stays Cancelling
// while any of its instances is on a hook.
func (a *Account) CancelRefresh(ctx context.Context, group string) (bool, error) {
	return a.cancelRefresh(ctx, &autoscaling.CancelInstanceRefreshInput{AutoScalingGroupName: &group})
}

// CancelRefreshAtOnce lets another refresh start without that wait.
func (a *Account) CancelRefreshAtOnce(ctx context.Context, group string) (bool, error) {
	input := &autoscaling.CancelInstanceRefreshInput{AutoScalingGroupName: &group, WaitForTransitioningInstances: new(false)}
	return a.cancelRefresh(ctx, input)
}

func (a *Account) cancelRefresh(ctx context.Context, input *autoscaling.CancelInstanceRefreshInput) (bool, error) {
	_, err := autoscaling.NewFromConfig(a.config).CancelInstanceRefresh(ctx, input)
	if hasCode(err, "ActiveInstanceRefreshNotFound") {
		return false, nil
	}
	return err == nil, err
}

// Suspend suspends some of a group's processes. To Auto Scaling an empty list would mean all of them.
func (a *Account) Suspend(ctx context.Context, group string, processes []string) (err error) {
	if len(processes) > 0 {
		input := &autoscaling.SuspendProcessesInput{AutoScalingGroupName: &group, ScalingProcesses: processes}
		_, err = autoscaling.NewFromConfig(a.config).SuspendProcesses(ctx, input)
	}
	return err
}

// Resume undoes Suspend.
func (a *Account) Resume(ctx context.Context, group string, processes []string) (err error) {
	if len(processes) > 0 {
		input := &autoscaling.ResumeProcessesInput{AutoScalingGroupName: &group, ScalingProcesses: processes}
		_, err = autoscaling.NewFromConfig(a.config).ResumeProcesses(ctx, input)
	}
	return err
}

// TagRoll notes on a group which refresh a roll has started, or the stack has cancelled.
func (a *Account) TagRoll(ctx context.Context, group string, roll refresh.Roll) error {
	return a.tagGroup(ctx, group, marks.TagRoll, roll.String())
}

// UntagRoll undoes TagRoll.
func (a *Account) UntagRoll(ctx context.Context, group string, roll refresh.Roll) error {
	return a.untagGroup(ctx, group, marks.TagRoll, roll.String())
}

// TagHold notes on a group what a campaign has done to it.
func (a *Account) TagHold(ctx context.Context, group string, hold marks.Hold) error {
	return a.tagGroup(ctx, group, marks.TagCampaign, hold.String())
}

// Release undoes a hold. Two callers may do that at once, and the grants go by the hold's tag, so the slower one is refused.
func (a *Account) Release(ctx context.Context, group string, hold marks.Hold, now time.Time) error {
	err := a.release(ctx, group, hold, now)
	if Denied(err) {
		if fresh, unread := a.Group(ctx, group); unread == nil && marks.HoldIn(fresh.Tags).Campaign != hold.Campaign {
			return nil
		}
	}
	return err
}

// release first cancels a refresh that is still going, since nothing would keep it to the windows.
func (a *Account) release(ctx context.Context, group string, hold marks.Hold, now time.Time) error {
	if hold.RefreshID != "" || !hold.OrderedAt.IsZero() {
		latest, err := a.Refresh(ctx, group, "")
		if err == nil && latest.Cancellable() && hold.Owns(latest.ID, latest.StartedAt, now) {
			_, err = a.CancelRefresh(ctx, group)
		}
		if err != nil {
			return err
		}
	}
	if err := a.Resume(ctx, group, hold.Suspended); err != nil {
		return err
	}
	return a.untagGroup(ctx, group, marks.TagCampaign, hold.String())
}

func (a *Account) tagGroup(ctx context.Context, group, key, value string) error {
	input := &autoscaling.CreateOrUpdateTagsInput{Tags: groupTag(group, key, value)}
	_, err := autoscaling.NewFromConfig(a.config).CreateOrUpdateTags(ctx, input)
	return err
}

func (a *Account) untagGroup(ctx context.Context, group, key, value string) error {
	_, err := autoscaling.NewFromConfig(a.config).DeleteTags(ctx, &autoscaling.DeleteTagsInput{Tags: groupTag(group, key, value)})
	return err
}

func groupTag(group, key, value string) []types.Tag {
	return []types.Tag{{ResourceType: new("auto-scaling-group"), ResourceId: &group, Key: &key, Value: &value, PropagateAtLaunch: new(false)}}
}
