package cloud

import (
	"context"
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/nodedrainer/node-drainer/internal/serving"
)

// Capacity reads what a group has and wants. One that does not exist has no members.
func (a *Account) Capacity(ctx context.Context, name string) (serving.Group, error) {
	from, err := a.describeGroup(ctx, name, true)
	suspended := slices.ContainsFunc(from.SuspendedProcesses, func(p types.SuspendedProcess) bool { return aws.ToString(p.ProcessName) == "Launch" })
	group := serving.Group{
		Desired: int(aws.ToInt32(from.DesiredCapacity)), Launches: !suspended, Rebalances: aws.ToBool(from.CapacityRebalance),
		Members: map[string]serving.Member{},
	}
	inInstances := slices.Contains([]string{"", "units"}, aws.ToString(from.DesiredCapacityType))
	for _, instance := range from.Instances {
		weight, stated := weightOf(instance)
		group.Launches = group.Launches && (stated || inInstances)
		group.Members[aws.ToString(instance.InstanceId)] = serving.Member{State: string(instance.LifecycleState), Weight: weight}
	}
	return group, err
}

// weightOf returns 1 for an instance whose weight is not stated.
func weightOf(instance types.Instance) (weight int, stated bool) {
	if weight, err := strconv.Atoi(aws.ToString(instance.WeightedCapacity)); err == nil {
		return weight, true
	}
	return 1, false
}
