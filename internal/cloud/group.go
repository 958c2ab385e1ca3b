package cloud

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodedrainer/node-drainer/internal/balancing"
)

// InService is the lifecycle state of an instance that its group is not moving.
const InService = "InService"

// Group is an Auto Scaling group.
type Group struct {
	Name      string
	Tags      map[string]string
	Balancers []balancing.ID // attached to the group itself
	WarmPool  bool
	// ELBHealthChecks says that the group replaces instances which its balancers find unhealthy.
	ELBHealthChecks bool
	// LacksRebalancing says that it may run spot instances, and replaces one only once that is gone.
	LacksRebalancing bool
	// LaunchesFirst says that its maintenance policy keeps all of its capacity during a replacement.
	LaunchesFirst bool
	// States holds each instance's lifecycle state. Group leaves it empty.
	States map[string]string
}

// Group reads one group, without its instances. If there is none of that name, Name is "".
func (a *Account) Group(ctx context.Context, name string) (Group, error) {
	return a.group(ctx, name, false)
}

// GroupWithStates is Group with its instances.
func (a *Account) GroupWithStates(ctx context.Context, name string) (Group, error) {
	return a.group(ctx, name, true)
}

func (a *Account) group(ctx context.Context, name string, withInstances bool) (Group, error) {
	from, err := a.describeGroup(ctx, name, withInstances)
	if from.AutoScalingGroupName == nil {
		return Group{}, err
	}
	return groupOf(from), nil
}

// describeGroup returns the zero value for a group that does not exist.
func (a *Account) describeGroup(ctx context.Context, name string, withInstances bool) (types.AutoScalingGroup, error) {
	if name == "" {
		return types.AutoScalingGroup{}, nil
	}
	output, err := autoscaling.NewFromConfig(a.config).DescribeAutoScalingGroups(ctx,
		&autoscaling.DescribeAutoScalingGroupsInput{AutoScalingGroupNames: []string{name}, IncludeInstances: &withInstances})
	if err != nil || len(output.AutoScalingGroups) == 0 {
		return types.AutoScalingGroup{}, err
	}
	return output.AutoScalingGroups[0], nil
}

// Groups reads every group in the region. Tag filters take no wildcards, so callers select.
func (a *Account) Groups(ctx context.Context) ([]Group, error) { return a.groups(ctx, true) }

// BareGroups is Groups without their instances.
func (a *Account) BareGroups(ctx context.Context) ([]Group, error) { return a.groups(ctx, false) }

func (a *Account) groups(ctx context.Context, withInstances bool) ([]Group, error) {
	var groups []Group
	input := &autoscaling.DescribeAutoScalingGroupsInput{MaxRecords: new(int32(100)), IncludeInstances: &withInstances}
	for pages := autoscaling.NewDescribeAutoScalingGroupsPaginator(autoscaling.NewFromConfig(a.config), input); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, group := range page.AutoScalingGroups {
			groups = append(groups, groupOf(group))
		}
	}
	return groups, nil
}

func tagsOf(from types.AutoScalingGroup) map[string]string {
	tags := map[string]string{}
	for _, tag := range from.Tags {
		tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	return tags
}

func groupOf(from types.AutoScalingGroup) Group {
	group := Group{
		Name: aws.ToString(from.AutoScalingGroupName), WarmPool: from.WarmPoolConfiguration != nil,
		ELBHealthChecks: strings.Contains(aws.ToString(from.HealthCheckType), "ELB"),
		Tags:            tagsOf(from), States: map[string]string{},
	}
	onDemandOnly := false
	if mixed := from.MixedInstancesPolicy; mixed != nil && mixed.InstancesDistribution != nil {
		onDemandOnly = aws.ToInt32(mixed.InstancesDistribution.OnDemandPercentageAboveBaseCapacity) == 100
	}
	group.LacksRebalancing = !onDemandOnly && !aws.ToBool(from.CapacityRebalance)
	group.LaunchesFirst = from.InstanceMaintenancePolicy != nil && aws.ToInt32(from.InstanceMaintenancePolicy.MinHealthyPercentage) == 100
	for _, name := range from.LoadBalancerNames {
		group.Balancers = append(group.Balancers, balancing.ClassicID(name))
	}
	for _, arn := range from.TargetGroupARNs {
		group.Balancers = append(group.Balancers, balancing.TargetGroupID(arn))
	}
	for _, instance := range from.Instances {
		group.States[aws.ToString(instance.InstanceId)] = string(instance.LifecycleState)
	}
	return group
}

// Waiting returns the instances that some hook holds, those on their way into a warm pool included.
// Their state does not say whose hook it is.
func (a *Account) Waiting(ctx context.Context, group Group) ([]string, error) {
	var ids []string
	for id, state := range group.States {
		if strings.HasSuffix(state, ":Wait") {
			ids = append(ids, id)
		}
	}
	pages := autoscaling.NewDescribeWarmPoolPaginator(autoscaling.NewFromConfig(a.config), &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: &group.Name})
	for group.WarmPool && pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, instance := range page.Instances {
			if strings.HasSuffix(string(instance.LifecycleState), ":Wait") {
				ids = append(ids, aws.ToString(instance.InstanceId))
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// Membership is an instance's place in its group.
type Membership struct{ Group, State string }

// Memberships reads those of the instances that are in a group.
func (a *Account) Memberships(ctx context.Context, ids ...string) (map[string]Membership, error) {
	members := map[string]Membership{}
	for batch := range slices.Chunk(ids, 50) {
		output, err := autoscaling.NewFromConfig(a.config).DescribeAutoScalingInstances(ctx, &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: batch})
		if err != nil {
			return nil, err
		}
		for _, instance := range output.AutoScalingInstances {
			members[aws.ToString(instance.InstanceId)] = Membership{aws.ToString(instance.AutoScalingGroupName), aws.ToString(instance.LifecycleState)}
		}
	}
	return members, nil
}
