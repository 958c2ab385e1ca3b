package cloud

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/refresh"
)

// Refresh reads one of a group's instance refreshes, or with no ID the latest. If there is none, its ID is "".
func (a *Account) Refresh(ctx context.Context, group, id string) (refresh.Refresh, error) {
	input := &autoscaling.DescribeInstanceRefreshesInput{AutoScalingGroupName: &group, MaxRecords: new(int32(1))}
	if id != "" {
		input.InstanceRefreshIds = []string{id}
	}
	output, err := autoscaling.NewFromConfig(a.config).DescribeInstanceRefreshes(ctx, input)
	if invalid(err, "not found") || err == nil && len(output.InstanceRefreshes) == 0 {
		return refresh.Refresh{}, nil
	} else if err != nil {
		return refresh.Refresh{}, err
	}
	return refreshOf(output.InstanceRefreshes[0]), nil
}

func refreshOf(from types.InstanceRefresh) refresh.Refresh {
	r := refresh.Refresh{
		ID: aws.ToString(from.InstanceRefreshId), Status: string(from.Status), Reason: aws.ToString(from.StatusReason),
		StartedAt: aws.ToTime(from.StartTime), EndedAt: aws.ToTime(from.EndTime), InPlace: from.Strategy == types.RefreshStrategyReplaceRootVolume,
	}
	if p := from.Preferences; p != nil {
		r.SkipMatching, r.Warmup, r.CheckpointDelay = aws.ToBool(p.SkipMatching), seconds(p.InstanceWarmup), seconds(p.CheckpointDelay)
		r.IgnoresProtected = p.ScaleInProtectedInstances == types.ScaleInProtectedInstancesIgnore
		r.IgnoresStandby = p.StandbyInstances == types.StandbyInstancesIgnore
	}
	if target := from.DesiredConfiguration; target != nil {
		r.Target = configurationOf(target.LaunchTemplate, target.MixedInstancesPolicy)
	}
	if from.RollbackDetails != nil {
		r.RolledBackAt = aws.ToTime(from.RollbackDetails.RollbackStartTime)
	}
	return r
}

func seconds(count *int32) time.Duration { return time.Duration(aws.ToInt32(count)) * time.Second }

// CancelRefresh cancels the group's active refresh, and reports whether there was one.
func (a *Account) CancelRefresh(ctx context.Context, group string) (bool, error) {
	_, err := autoscaling.NewFromConfig(a.config).CancelInstanceRefresh(ctx, &autoscaling.CancelInstanceRefreshInput{AutoScalingGroupName: &group})
	if hasCode(err, "ActiveInstanceRefreshNotFound") {
		return false, nil
	}
	return err == nil, err
}

// TagRoll notes on a group which refresh drainctl has started.
func (a *Account) TagRoll(ctx context.Context, group string, roll refresh.Roll) error {
	_, err := autoscaling.NewFromConfig(a.config).CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: rollTag(group, roll)})
	return err
}

// UntagRoll undoes TagRoll.
func (a *Account) UntagRoll(ctx context.Context, group string, roll refresh.Roll) error {
	_, err := autoscaling.NewFromConfig(a.config).DeleteTags(ctx, &autoscaling.DeleteTagsInput{Tags: rollTag(group, roll)})
	return err
}

func rollTag(group string, roll refresh.Roll) []types.Tag {
	return []types.Tag{{
		ResourceType: new("auto-scaling-group"), ResourceId: &group, Key: new(marks.TagRoll), Value: new(roll.String()), PropagateAtLaunch: new(false),
	}}
}
