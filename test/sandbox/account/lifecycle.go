package account

import (
	"fmt"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

// The lifecycle states in which an instance is at rest.
const (
	inService     = "InService"
	warmedStopped = "Warmed:Stopped"
)

// route is a way for an instance to move between EC2, a group and its warm pool.
type route struct {
	// state is the lifecycle state on the way, to which hooks add ":Wait" and then ":Proceed".
	state                       string
	transition                  Transition
	origin, destination, action string
	activity                    string
}

// The causes that Auto Scaling gives for a termination, after the time.
const (
	outOfService   = "an instance was taken out of service in response to "
	byRefresh      = outOfService + "an instance refresh."
	byHealthCheck  = outOfService + "an EC2 health check indicating it has been terminated or stopped."
	byLaunchHook   = outOfService + "a launch failure."
	byLowerDesired = outOfService + "a difference between desired and actual capacity, shrinking the capacity from %d to %d."
)

var (
	intoGroup       = route{"Pending", Launching, "EC2", "AutoScalingGroup", "", "Launching a new EC2 instance"}
	intoWarmPool    = route{"Warmed:Pending", Launching, "EC2", "WarmPool", "", "Launching a new EC2 instance into warm pool"}
	fromWarmPool    = route{"Pending", Launching, "WarmPool", "AutoScalingGroup", "", "Launching a new EC2 instance from warm pool"}
	outOfGroup      = route{"Terminating", Terminating, "AutoScalingGroup", "EC2", "", "Terminating EC2 instance"}
	outOfWarmPool   = route{"Warmed:Terminating", Terminating, "WarmPool", "EC2", "", "Terminating EC2 instance from warm pool"}
	backToWarmPool  = route{"Warmed:Pending", Terminating, "AutoScalingGroup", "WarmPool", "", "Moving EC2 instance to warm pool"}
	offRootVolume   = route{"ReplacingRootVolume", Terminating, "AutoScalingGroup", "AutoScalingGroup", "ReplaceRootVolume", "Replacing the root volume of EC2 instance"}
	onNewRootVolume = route{"Pending", Launching, "AutoScalingGroup", "AutoScalingGroup", "ReplaceRootVolume", "Returning EC2 instance to service"}
)

// move is an instance's journey along a route, which the API calls a scaling activity. An instance
// has one at a time, so a timer that finds another in its place has been overtaken.
type move struct {
	route
	id, instanceID string
	sequence       int
	status, cause  string
	started, ended time.Time
	// pending are the lifecycle actions that hold the move up, and proceed is what follows them.
	pending []*action
	proceed func(Result)
}

// ScaleIn has its group terminate an instance, and lowers the desired capacity.
func (a *Account) ScaleIn(id string) error {
	defer a.lock()()
	_, err := a.scaleIn(id, true)
	return err
}

// ReturnToWarmPool scales an instance in, through the termination hooks, to end up stopped in its
// group's warm pool.
func (a *Account) ReturnToWarmPool(id string) error {
	return a.withMember(id, inService, func(i *instance) {
		i.group.desired--
		i.group.hasWarmPool = true
		a.takeOutOfService(i, backToWarmPool, func() { a.park(i) })
	})
}

// LeaveWarmPool starts a stopped instance of a warm pool, and takes it through the launch hooks.
func (a *Account) LeaveWarmPool(id string) error {
	return a.withMember(id, warmedStopped, func(i *instance) {
		i.group.desired++
		a.launchInGroup(i, fromWarmPool)
	})
}

// ReplaceRootVolume takes an instance through the termination hooks and then the launch hooks. To
// EC2 it is running throughout, as in any reboot.
func (a *Account) ReplaceRootVolume(id string) error {
	return a.withMember(id, inService, func(i *instance) {
		a.takeOutOfService(i, offRootVolume, func() {
			replacing := i.move
			i.LifecycleState = "RootVolumeReplaced"
			a.after(a.options.TransitionTime, func() {
				if i.move == replacing && !i.dead() {
					a.endMove(i, "Successful")
					a.beginMove(i, onNewRootVolume)
					a.passLaunchHooks(i)
				}
			})
		})
	})
}

func (a *Account) withMember(id, state string, f func(*instance)) error {
	return a.withInstance(id, func(i *instance) error {
		if i.LifecycleState != state || i.dead() {
			return invalid("The instance %s is %s and %q, not %s", id, i.State, i.LifecycleState, state)
		}
		f(i)
		return nil
	})
}

func (i *instance) warm() bool { return strings.HasPrefix(i.LifecycleState, "Warmed:") }

func (i *instance) retained() bool { return strings.HasSuffix(i.LifecycleState, ":Retained") }

func (i *instance) leavingForGood() bool { return i.move != nil && i.move.destination == "EC2" }

func (a *Account) scaleIn(id string, decrement bool) (*move, error) {
	i := a.instances[id]
	switch {
	case i == nil || i.group == nil:
		return nil, invalid("Instance Id not found - No managed instance found for instance ID: %s", id)
	case i.leavingForGood():
		return nil, badRequest("ScalingActivityInProgress", "Activity %s is in progress.", i.move.id)
	case decrement && i.stays() && i.group.desired <= i.group.Min:
		return nil, invalid("Currently, desiredSize equals minSize (%d). Terminating instance without replacement will violate group's min size constraint.", i.group.Min)
	case i.retained():
		m := a.beginMove(i, outOfGroup)
		a.discard(i)
		return m, nil
	}
	g, cause := i.group, "instance "+id+" was taken out of service in response to a user request"
	if decrement && !i.warm() {
		g.desired--
		cause += fmt.Sprintf(", shrinking the capacity from %d to %d", g.desired+1, g.desired)
	}
	a.terminateInGroup(i, cause+".")
	return g.activities[len(g.activities)-1], nil
}

func (a *Account) launchInGroup(i *instance, r route) {
	m := a.beginMove(i, r)
	a.start(i, func() {
		if i.move == m {
			a.passLaunchHooks(i)
		}
	})
}

func (a *Account) passLaunchHooks(i *instance) {
	a.fireHooks(i, func(result Result) {
		switch {
		case result == Abandon:
			a.terminateInGroup(i, byLaunchHook)
		case i.move.destination == "WarmPool":
			a.park(i)
		default:
			a.putInService(i)
			a.endMove(i, "Successful")
		}
	})
}

func (a *Account) terminateInGroup(i *instance, cause string) {
	r := outOfGroup
	if i.warm() {
		r = outOfWarmPool
	}
	g, position := i.group, len(i.group.activities)
	a.takeOutOfService(i, r, func() { a.discard(i) })
	g.activities[position].cause = cause
}

// takeOutOfService drains the group's own balancers and fires the termination hooks. Then follows
// only if they all say CONTINUE and the instance is still alive.
func (a *Account) takeOutOfService(i *instance, r route, then func()) {
	m := a.beginMove(i, r)
	m.status = "WaitingForELBConnectionDraining"
	a.replenish(i.group)
	draining := a.leaveAttachedBalancers(i)
	proceed := func(result Result) {
		switch {
		case result == Abandon && i.group.RetainOnAbandon && !i.dead():
			i.LifecycleState = "Terminating:Retained"
			if i.move.origin == "WarmPool" || i.move.destination == "WarmPool" {
				i.LifecycleState = r.state + ":Retained"
			}
			a.endMove(i, "Cancelled")
		case result == Abandon || i.dead():
			a.discard(i)
		default:
			then()
		}
	}
	var check func()
	check = func() {
		switch {
		case i.move != m:
		case draining():
			a.after(50*time.Millisecond, check)
		default:
			a.fireHooks(i, proceed)
		}
	}
	check()
}

// park stops an instance in the warm pool.
func (a *Account) park(i *instance) {
	if i.dead() {
		return // The group is about to notice.
	}
	m := i.move
	a.stop(i, func() {
		if i.move == m {
			i.LifecycleState = warmedStopped
			a.endMove(i, "Successful")
		}
	})
}

// discard terminates an instance that no hook holds any more, and drops it from its group.
func (a *Account) discard(i *instance) {
	m := i.move
	m.destination = "EC2"
	a.terminate(i)
	a.after(a.options.TransitionTime, func() {
		if i.move == m {
			a.endMove(i, "Successful")
			delete(i.group.members, i.ID)
			i.group, i.LifecycleState = nil, "Terminated"
		}
	})
}

// noticeDeath is the group's health check finding an instance terminated behind its back. Hooks
// that already hold the instance go on holding it.
func (a *Account) noticeDeath(i *instance) {
	switch {
	case i.group == nil || i.leavingForGood():
	case i.retained():
		a.beginMove(i, outOfGroup)
		a.discard(i)
	case i.move == nil || i.move.transition == Launching || len(i.move.pending) == 0:
		a.terminateInGroup(i, byHealthCheck)
	}
}

func (a *Account) beginMove(i *instance, r route) *move {
	a.cancelMove(i, Skipped)
	g := i.group
	i.LifecycleState = r.state
	i.move = &move{route: r, id: newUUID(), instanceID: i.ID, sequence: len(g.activities), status: "InProgress", started: time.Now()}
	g.activities = append(g.activities, i.move)
	return i.move
}

func (a *Account) cancelMove(i *instance, how Ending) {
	if i.move != nil {
		i.move.dropPending(how)
		a.endMove(i, "Cancelled")
	}
}

func (a *Account) endMove(i *instance, status string) {
	m := i.move
	m.status, m.ended, i.move = status, time.Now(), nil
	if status != "Successful" || m.action != "" {
		return
	}
	detailType := "EC2 Instance Launch Successful"
	if m.transition == Terminating {
		detailType = "EC2 Instance Terminate Successful"
	}
	a.emit("aws.autoscaling", detailType, m.ended, []string{i.group.arn, i.arn()}, wire.Object{
		"StatusCode":           "InProgress", // So AWS's own events say, despite their type.
		"AutoScalingGroupName": i.Group,
		"ActivityId":           m.id,
		"RequestId":            m.id,
		"Description":          m.description(),
		"EC2InstanceId":        i.ID,
		"Details":              wire.Object{"Availability Zone": i.Zone},
		"StartTime":            m.started.UTC().Format(time.RFC3339),
		"EndTime":              m.ended.UTC().Format(time.RFC3339),
		"Origin":               m.origin,
		"Destination":          m.destination,
	})
}

func (m *move) description() string { return m.activity + ": " + m.instanceID }
