package cloud

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/balancing"
)

// Group reads one group, without its members.
func (a *Account) Group(ctx context.Context, name string) (asg.Group, error) {
	return a.group(ctx, name, false)
}

// GroupWithMembers reads one group.
func (a *Account) GroupWithMembers(ctx context.Context, name string) (asg.Group, error) {
	return a.group(ctx, name, true)
}

func (a *Account) group(ctx context.Context, name string, withMembers bool) (asg.Group, error) {
	if name == "" {
		return asg.Group{}, nil
	}
	groups, err := a.groups(ctx, withMembers, name)
	if len(groups) == 0 {
		return asg.Group{}, err
	}
	return groups[0], nil
}

// Groups reads every group in the region. Tag filters take no wildcards, so callers select.
func (a *Account) Groups(ctx context.Context) ([]asg.Group, error) { return a.groups(ctx, true) }

// BareGroups is Groups without their members.
func (a *Account) BareGroups(ctx context.Context) ([]asg.Group, error) { return a.groups(ctx, false) }

func (a *Account) groups(ctx context.Context, withMembers bool, names ...string) ([]asg.Group, error) {
	var groups []asg.Group
	input := &autoscaling.DescribeAutoScalingGroupsInput{
		AutoScalingGroupNames: names, IncludeInstances: &withMembers, MaxRecords: new(int32(100)),
	}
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

func groupOf(from types.AutoScalingGroup) asg.Group {
	group := asg.Group{
		Name: aws.ToString(from.AutoScalingGroupName), Tags: map[string]string{}, Desired: int(aws.ToInt32(from.DesiredCapacity)),
		Min: int(aws.ToInt32(from.MinSize)), Launches: configurationOf(from.LaunchTemplate, from.MixedInstancesPolicy),
		Rebalances: aws.ToBool(from.CapacityRebalance), ELBHealthChecks: strings.Contains(aws.ToString(from.HealthCheckType), "ELB"),
		WarmPool: from.WarmPoolConfiguration != nil, Warmup: seconds(from.HealthCheckGracePeriod),
	}
	group.Launches.LaunchConfiguration = aws.ToString(from.LaunchConfigurationName)
	if warmup := from.DefaultInstanceWarmup; warmup != nil && *warmup >= 0 {
		group.Warmup = seconds(warmup)
	}
	if mixed := from.MixedInstancesPolicy; mixed != nil && mixed.InstancesDistribution != nil {
		group.OnDemandOnly = aws.ToInt32(mixed.InstancesDistribution.OnDemandPercentageAboveBaseCapacity) == 100
	}
	group.LaunchesFirst = from.InstanceMaintenancePolicy != nil && aws.ToInt32(from.InstanceMaintenancePolicy.MinHealthyPercentage) == 100
	for _, process := range from.SuspendedProcesses {
		group.Suspended = append(group.Suspended, aws.ToString(process.ProcessName))
	}
	inInstances := slices.Contains([]string{"", "units"}, aws.ToString(from.DesiredCapacityType))
	unstated := slices.ContainsFunc(from.Instances, func(instance types.Instance) bool { return weightOf(instance) == 0 })
	group.CanLaunch = !slices.Contains(group.Suspended, "Launch") && (inInstances || !unstated)
	group.Weighted = !inInstances || slices.ContainsFunc(from.Instances, func(instance types.Instance) bool { return weightOf(instance) > 1 })
	for _, tag := range from.Tags {
		group.Tags[aws.ToString(tag.Key)] = aws.ToString(tag.Value)
	}
	for _, name := range from.LoadBalancerNames {
		group.Balancers = append(group.Balancers, balancing.ClassicID(name))
	}
	for _, arn := range from.TargetGroupARNs {
		group.Balancers = append(group.Balancers, balancing.TargetGroupID(arn))
	}
	for _, instance := range from.Instances {
		group.Members = append(group.Members, asg.Member{
			ID: aws.ToString(instance.InstanceId), Group: group.Name, State: string(instance.LifecycleState),
			Type: aws.ToString(instance.InstanceType), Weight: cmp.Or(weightOf(instance), 1), Protected: aws.ToBool(instance.ProtectedFromScaleIn),
			Template: templateOf(instance.LaunchTemplate), LaunchConfiguration: aws.ToString(instance.LaunchConfigurationName),
		})
	}
	slices.SortFunc(group.Members, func(a, b asg.Member) int { return cmp.Compare(a.ID, b.ID) })
	return group
}

// weightOf returns 0 for an instance whose weight is not stated.
func weightOf(instance types.Instance) int {
	weight, _ := strconv.Atoi(aws.ToString(instance.WeightedCapacity))
	return weight
}

func configurationOf(template *types.LaunchTemplateSpecification, mixed *types.MixedInstancesPolicy) (c asg.Configuration) {
	add := func(template *types.LaunchTemplateSpecification) {
		if template != nil && !slices.Contains(c.Templates, templateOf(template)) {
			c.Templates = append(c.Templates, templateOf(template))
		}
	}
	add(template)
	if mixed != nil && mixed.LaunchTemplate != nil {
		add(mixed.LaunchTemplate.LaunchTemplateSpecification)
		for _, override := range mixed.LaunchTemplate.Overrides {
			add(override.LaunchTemplateSpecification)
			c.ByRequirements = c.ByRequirements || override.InstanceRequirements != nil
			if override.InstanceType != nil {
				c.Types = append(c.Types, *override.InstanceType)
			}
		}
	}
	return c
}

func templateOf(from *types.LaunchTemplateSpecification) asg.Template {
	if from == nil {
		return asg.Template{}
	}
	return asg.Template{
		ID: aws.ToString(from.LaunchTemplateId), Name: aws.ToString(from.LaunchTemplateName),
		Version: cmp.Or(aws.ToString(from.Version), "$Default"),
	}
}

// Waiting returns the instances that some hook holds, those on their way into a warm pool included.
// Their state does not say whose hook it is.
func (a *Account) Waiting(ctx context.Context, group asg.Group) ([]string, error) {
	ids := group.IDs(asg.Member.Waits)
	input := &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: &group.Name}
	pages := autoscaling.NewDescribeWarmPoolPaginator(autoscaling.NewFromConfig(a.config), input)
	for group.WarmPool && pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, instance := range page.Instances {
			if (asg.Member{State: string(instance.LifecycleState)}).Waits() {
				ids = append(ids, aws.ToString(instance.InstanceId))
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// Memberships reads the group and the state of those of the instances that are in a group.
func (a *Account) Memberships(ctx context.Context, ids ...string) (map[string]asg.Member, error) {
	members := map[string]asg.Member{}
	for batch := range slices.Chunk(ids, 50) {
		input := &autoscaling.DescribeAutoScalingInstancesInput{InstanceIds: batch}
		for pages := autoscaling.NewDescribeAutoScalingInstancesPaginator(autoscaling.NewFromConfig(a.config), input); pages.HasMorePages(); {
			page, err := pages.NextPage(ctx)
			if err != nil {
				return nil, err
			}
			for _, from := range page.AutoScalingInstances {
				id := aws.ToString(from.InstanceId)
				members[id] = asg.Member{ID: id, Group: aws.ToString(from.AutoScalingGroupName), State: aws.ToString(from.LifecycleState)}
			}
		}
	}
	return members, nil
}
