package account

import (
	"slices"
	"time"
)

// Group describes an Auto Scaling group.
type Group struct {
	Name string
	Tags map[string]string
	// NoTagPropagation keeps the group's tags off its instances.
	NoTagPropagation bool
	// TargetGroups and ClassicBalancers name the balancers attached to the group itself, which it
	// registers its instances with, and drains before a termination hook fires.
	TargetGroups, ClassicBalancers []string
	// RetainOnAbandon is the lifecycle policy TerminateHookAbandon=retain.
	RetainOnAbandon bool
	// HealthCheckType is EC2 by default. It is only reported: no check is run.
	HealthCheckType string
	// CapacityRebalance is only reported too.
	CapacityRebalance bool
	// LaunchesFirst is a maintenance policy of 100% to 110%, which only a refresh follows.
	LaunchesFirst bool
	// Suspended names processes. With Launch, Terminate or InstanceRefresh among them, a refresh replaces nothing.
	Suspended []string
	// Image is that of the launch template. With a resolve:ssm: parameter, or ByRequirements, a refresh refuses SkipMatching.
	Image          string
	ByRequirements bool
	// NodeRole is the ARN of the role in the template's instance profile, if it has one.
	NodeRole string
	// Min is only kept to by a termination that would decrement.
	Min int
	// Weight is that of each instance. It is only reported, with the desired capacity in its units.
	Weight int
	// Warmup is the health check grace period, and so a refresh's warm-up by default.
	Warmup time.Duration
}

type group struct {
	Group
	arn         string
	created     time.Time
	desired     int
	hasWarmPool bool
	members     map[string]*instance
	hooks       map[string]*Hook
	activities  []*move
	// attached holds the ARNs of TargetGroups, which stay even if those are deleted.
	attached []string
	// zones are those in which it has been given an instance, in that order.
	zones []string
	// unpropagated holds the tags that were set through the API, and stay off new instances.
	unpropagated map[string]bool
	templateID   string
	// templateVersion is the template's latest. The group follows that until a refresh has pinned it to another.
	templateVersion, pinned int
	refreshes               []*refresh
}

func (g *group) propagates(tag string) bool { return !g.NoTagPropagation && !g.unpropagated[tag] }

func (g *group) ownZones() []string {
	if len(g.zones) == 0 {
		return []string{Zone}
	}
	return g.zones
}

// emptiestZone is where the group launches, as Auto Scaling balances its zones.
func (g *group) emptiestZone() string {
	count := map[string]int{}
	for _, i := range g.staying() {
		count[i.Zone]++
	}
	return slices.MinFunc(g.ownZones(), func(x, y string) int { return count[x] - count[y] })
}

func groupARN(id, name string) string {
	return arn("autoscaling", "autoScalingGroup:"+id+":autoScalingGroupName/"+name)
}

// PutGroup creates a group, or changes one while keeping its instances and hooks.
func (a *Account) PutGroup(spec Group) error {
	defer a.lock()()
	var attached []string
	for _, name := range spec.TargetGroups {
		tg, err := a.findTargetGroup(name)
		if err != nil {
			return err
		}
		attached = append(attached, tg.arn)
	}
	for _, name := range spec.ClassicBalancers {
		if _, err := a.findClassic(name); err != nil {
			return err
		}
	}
	g := a.groups[spec.Name]
	if g == nil {
		g = &group{
			arn:     groupARN(newUUID(), spec.Name),
			created: time.Now(),
			members: map[string]*instance{},
			hooks:   map[string]*Hook{},

			unpropagated: map[string]bool{}, templateID: "lt-0" + randomHex(16), templateVersion: 1,
		}
		a.groups[spec.Name] = g
	}
	spec.Tags = copyTags(spec.Tags)
	g.Group, g.attached = spec, attached
	for _, i := range g.members {
		if i.LifecycleState == inService {
			a.putInService(i)
		}
	}
	return nil
}

// HasGroup reports whether a group exists.
func (a *Account) HasGroup(name string) bool {
	defer a.lock()()
	return a.groups[name] != nil
}

// DeleteGroup deletes a group by force: its hooks go first, and its instances are terminated.
func (a *Account) DeleteGroup(name string) error {
	defer a.lock()()
	g, err := a.findGroup(name)
	if err != nil {
		return err
	}
	for _, i := range g.members {
		a.cancelMove(i, HookDeleted)
		a.terminate(i)
		i.group, i.LifecycleState = nil, "Terminated"
	}
	delete(a.groups, name)
	return nil
}

func (a *Account) findGroup(name string) (*group, error) {
	if g := a.groups[name]; g != nil {
		return g, nil
	}
	return nil, invalid("AutoScalingGroup name not found - AutoScalingGroup '%s' not found", name)
}

func (g *group) enrol(i *instance, warm bool) {
	i.group, g.members[i.ID] = g, i
	if !slices.Contains(g.zones, i.Zone) {
		g.zones = append(g.zones, i.Zone)
	}
	if warm {
		g.hasWarmPool = true
	} else {
		g.desired++
	}
	for key, value := range g.Tags {
		if g.propagates(key) {
			i.Tags[key] = value
		}
	}
	i.TemplateVersion = g.launches()
	i.Tags["aws:autoscaling:groupName"] = g.Name
}

// replenish launches what the group lacks of its desired capacity, once it has had time to notice.
func (a *Account) replenish(g *group) {
	if !a.options.LaunchesReplacements {
		return
	}
	a.after(a.options.TransitionTime, func() {
		for range g.wanted() - len(g.staying()) {
			i, err := a.newInstance(InstanceSpec{Group: g.Name, Zone: g.emptiestZone()})
			if err != nil {
				return // The group has been deleted.
			}
			g.desired-- // Enrolling has raised it, as for an instance that someone adds.
			i.Replacement = true
			a.launchInGroup(i, intoGroup)
		}
	})
}

func (a *Account) putInService(i *instance) {
	if i.LifecycleState != inService {
		i.LifecycleState, i.inServiceAt = inService, time.Now()
	}
	for _, name := range i.group.TargetGroups {
		if tg := a.targetGroups[name]; tg != nil {
			tg.register(i.ID, tg.Port)
		}
	}
	for _, name := range i.group.ClassicBalancers {
		if lb := a.classics[name]; lb != nil {
			lb.register(i.ID, 0)
		}
	}
}

// leaveAttachedBalancers deregisters an instance from its group's balancers, and returns a function
// that tells whether any of them is still draining it.
func (a *Account) leaveAttachedBalancers(i *instance) (draining func() bool) {
	var leaving []*target
	for _, name := range i.group.TargetGroups {
		if tg := a.targetGroups[name]; tg != nil {
			leaving = append(leaving, tg.deregister(i.ID, tg.Port, tg.DeregistrationDelay)...)
		}
	}
	for _, name := range i.group.ClassicBalancers {
		if lb := a.classics[name]; lb != nil {
			leaving = append(leaving, lb.deregister(i.ID, 0, lb.drainTime())...)
		}
	}
	return func() bool { return slices.ContainsFunc(leaving, (*target).draining) }
}
