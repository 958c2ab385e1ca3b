package account

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

var autoScalingOperations = map[string]operation{
	"DescribeAutoScalingGroups":           {wildcard, (*Account).describeGroups},
	"DescribeAutoScalingInstances":        {wildcard, (*Account).describeMembers},
	"DescribeWarmPool":                    {wildcard, (*Account).describeWarmPool},
	"DescribeScalingActivities":           {wildcard, (*Account).describeActivities},
	"DescribeLifecycleHooks":              {wildcard, (*Account).describeLifecycleHooks},
	"PutLifecycleHook":                    {namedGroup, (*Account).putLifecycleHook},
	"DeleteLifecycleHook":                 {namedGroup, (*Account).deleteLifecycleHook},
	"RecordLifecycleActionHeartbeat":      {namedGroup, (*Account).recordHeartbeat},
	"CompleteLifecycleAction":             {namedGroup, (*Account).completeLifecycleAction},
	"TerminateInstanceInAutoScalingGroup": {groupOfInstance, (*Account).terminateMember},
	"SetDesiredCapacity":                  {namedGroup, (*Account).setDesiredCapacity},
	"SuspendProcesses":                    {namedGroup, (*Account).suspendProcesses},
	"ResumeProcesses":                     {namedGroup, (*Account).resumeProcesses},
	"CreateOrUpdateTags":                  {groupsOfTags, (*Account).putGroupTags},
	"DeleteTags":                          {groupsOfTags, (*Account).deleteGroupTags},
	"StartInstanceRefresh":                {namedGroup, (*Account).startInstanceRefresh},
	"CancelInstanceRefresh":               {namedGroup, (*Account).cancelInstanceRefresh},
	"DescribeInstanceRefreshes":           {wildcard, (*Account).describeInstanceRefreshes},
}

func namedGroup(a *Account, p wire.Params) []resource {
	name := p["AutoScalingGroupName"]
	if g := a.groups[name]; g != nil {
		return []resource{tagged("autoscaling", g.arn, g.Tags)}
	}
	// A group that is gone has no tags, so a grant that is scoped by tag no longer covers it.
	return []resource{{arn: groupARN("*", name)}}
}

func groupOfInstance(a *Account, p wire.Params) []resource {
	if i := a.instances[p["InstanceId"]]; i != nil && i.group != nil {
		return []resource{tagged("autoscaling", i.group.arn, i.group.Tags)}
	}
	return nil // The call is about to fail for want of a group.
}

// named returns the items with the given names, or all if none is given, sorted by name. Auto
// Scaling passes over names that it does not know.
func named[V any](items map[string]V, names []string) []V {
	keys := keep(sortedKeys(items), func(key string) bool { return len(names) == 0 || slices.Contains(names, key) })
	return convert(keys, func(key string) V { return items[key] })
}

func byRecords(fallback, maximum int) paging {
	return paging{"NextToken", "MaxRecords", fallback, maximum, "ValidationError"}
}

func (a *Account) describeGroups(req *request) (wire.Object, error) {
	p := req.params
	names := p.List("AutoScalingGroupNames.member")
	if len(names) > max(50, p.Int("MaxRecords", 50)) {
		return nil, invalid("The number of group names that may be passed in is limited to MaxRecords")
	}
	groups := named(a.groups, names)
	for _, filter := range p.Structs("Filters.member") {
		field, values := groupField(filter["Name"]), filter.List("Values.member")
		if field == nil {
			return nil, invalid("Filter type %s is not correct. Allowed Filter types are: tag-key tag-value tag:<key>", filter["Name"])
		}
		if len(values) > 5 {
			return nil, invalid("A filter may have at most 5 values")
		}
		groups = keep(groups, func(g *group) bool {
			return slices.ContainsFunc(field(g.Tags), func(value string) bool { return slices.Contains(values, value) })
		})
	}
	groups, next, err := page(a, groups, func(g *group) string { return g.Name }, p, byRecords(50, 100))
	described := convert(groups, func(g *group) wire.Object {
		described := g.describe(p["IncludeInstances"] != "false")
		suspended := slices.Clone(g.Suspended)
		if !a.options.LaunchesReplacements && !slices.Contains(suspended, "Launch") {
			suspended = append(suspended, "Launch")
		}
		described["SuspendedProcesses"] = convert(suspended, func(name string) wire.Object { return wire.Object{"ProcessName": name} })
		return described
	})
	return wire.Object{"AutoScalingGroups": described, "NextToken": next}, err
}

// groupField returns what a filter of the given name looks at, or nil if there is no such filter.
func groupField(name string) func(tags map[string]string) []string {
	if key, ok := strings.CutPrefix(name, "tag:"); ok {
		return func(tags map[string]string) []string { return tagValue(tags, key) }
	}
	return map[string]func(map[string]string) []string{"tag-key": sortedKeys[string], "tag-value": sortedValues[string]}[name]
}

func (g *group) describe(includeInstances bool) wire.Object {
	onAbandon := "terminate"
	if g.RetainOnAbandon {
		onAbandon = "retain"
	}
	described := wire.Object{
		"AutoScalingGroupName":    g.Name,
		"AutoScalingGroupARN":     g.arn,
		"CreatedTime":             g.created,
		"MinSize":                 g.Min,
		"MaxSize":                 1000,
		"DesiredCapacity":         g.desired * max(g.Weight, 1),
		"LaunchTemplate":          g.template(g.version()),
		"HealthCheckGracePeriod":  int(g.Warmup.Seconds()),
		"DefaultCooldown":         300,
		"HealthCheckType":         cmp.Or(g.HealthCheckType, "EC2"),
		"AvailabilityZones":       g.ownZones(),
		"TargetGroupARNs":         g.attached,
		"LoadBalancerNames":       g.ClassicBalancers,
		"InstanceLifecyclePolicy": wire.Object{"RetentionTriggers": wire.Object{"TerminateHookAbandon": onAbandon}},
		"Tags": convert(sortedKeys(g.Tags), func(key string) wire.Object {
			return wire.Object{
				"Key": key, "Value": g.Tags[key], "PropagateAtLaunch": g.propagates(key),
				"ResourceId": g.Name, "ResourceType": "auto-scaling-group",
			}
		}),
	}
	described["CapacityRebalance"] = g.CapacityRebalance
	if g.LaunchesFirst {
		described["InstanceMaintenancePolicy"] = wire.Object{"MinHealthyPercentage": 100, "MaxHealthyPercentage": 110}
	}
	if includeInstances {
		members := keep(sortedValues(g.members), func(i *instance) bool { return !i.warm() })
		described["Instances"] = convert(members, (*instance).describeMember)
	}
	if g.hasWarmPool {
		described["WarmPoolConfiguration"], described["WarmPoolSize"] = warmPoolConfiguration, len(g.warmPool())
	}
	return described
}

var warmPoolConfiguration = wire.Object{
	"MinSize": 0, "PoolState": "Stopped", "InstanceReusePolicy": wire.Object{"ReuseOnScaleIn": true},
}

func (g *group) warmPool() []*instance { return keep(sortedValues(g.members), (*instance).warm) }

func (i *instance) health() string {
	if i.dead() {
		return "Unhealthy"
	}
	return "Healthy"
}

func (i *instance) describeMember() wire.Object {
	described := wire.Object{
		"InstanceId":           i.ID,
		"InstanceType":         i.Type,
		"AvailabilityZone":     i.Zone,
		"LifecycleState":       i.LifecycleState,
		"HealthStatus":         i.health(),
		"ProtectedFromScaleIn": i.Protected,
		"LaunchTemplate":       i.template(),
	}
	if i.group.Weight > 0 {
		described["WeightedCapacity"] = fmt.Sprint(i.group.Weight)
	}
	return described
}

func (a *Account) describeMembers(req *request) (wire.Object, error) {
	ids := req.params.List("InstanceIds.member")
	if len(ids) > 50 {
		return nil, invalid("The number of instance ids that may be passed in is limited to 50")
	}
	members := keep(named(a.instances, ids), func(i *instance) bool { return i.group != nil })
	members, next, err := page(a, members, func(i *instance) string { return i.ID }, req.params, byRecords(50, 50))
	return wire.Object{"NextToken": next, "AutoScalingInstances": convert(members, func(i *instance) wire.Object {
		described := i.describeMember()
		// This call alone reports health in capitals.
		described["AutoScalingGroupName"], described["HealthStatus"] = i.Group, strings.ToUpper(i.health())
		return described
	})}, err
}

func (a *Account) describeWarmPool(req *request) (wire.Object, error) {
	g, err := a.findGroup(req.params["AutoScalingGroupName"])
	if err != nil {
		return nil, err
	}
	members, next, err := page(a, g.warmPool(), func(i *instance) string { return i.ID }, req.params, byRecords(50, 50))
	result := wire.Object{"Instances": convert(members, (*instance).describeMember), "NextToken": next}
	if g.hasWarmPool {
		result["WarmPoolConfiguration"] = warmPoolConfiguration
	}
	return result, err
}

func (a *Account) describeActivities(req *request) (wire.Object, error) {
	g, err := a.findGroup(req.params["AutoScalingGroupName"])
	if err != nil {
		return nil, err
	}
	ids := req.params.List("ActivityIds.member")
	moves := keep(g.activities, func(m *move) bool { return len(ids) == 0 || slices.Contains(ids, m.id) })
	slices.Reverse(moves)
	newestFirst := func(m *move) string { return fmt.Sprint(math.MaxInt32 - m.sequence) }
	moves, next, err := page(a, moves, newestFirst, req.params, byRecords(100, 100))
	return wire.Object{"Activities": convert(moves, g.describeActivity), "NextToken": next}, err
}

func (g *group) describeActivity(m *move) wire.Object {
	progress := 50
	if !m.ended.IsZero() {
		progress = 100
	}
	return wire.Object{
		"ActivityId":           m.id,
		"AutoScalingGroupName": g.Name,
		"AutoScalingGroupARN":  g.arn,
		"Description":          m.description(),
		"Cause":                "At " + m.started.UTC().Format(time.RFC3339) + " " + cmp.Or(m.cause, "the sandbox was asked to."),
		"StartTime":            m.started,
		"EndTime":              wire.Optional(m.ended),
		"StatusCode":           m.status,
		"Progress":             progress,
	}
}

func (a *Account) terminateMember(req *request) (wire.Object, error) {
	id := req.params["InstanceId"]
	m, err := a.scaleIn(id, req.params["ShouldDecrementDesiredCapacity"] == "true")
	if err != nil {
		return nil, err
	}
	return wire.Object{"Activity": a.instances[id].group.describeActivity(m)}, nil
}

func (a *Account) setDesiredCapacity(req *request) (wire.Object, error) {
	g, err := a.findGroup(req.params["AutoScalingGroupName"])
	if err != nil {
		return nil, err
	}
	desired := req.params.Int("DesiredCapacity", -1)
	if desired < 0 {
		return nil, invalid("DesiredCapacity must be 0 or more")
	}
	g.desired = desired
	a.replenish(g)
	a.shed(g)
	return wire.Object{}, nil
}
