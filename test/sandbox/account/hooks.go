package account

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

// Transition is the moment at which a hook fires.
type Transition string

// The transitions.
const (
	Launching   Transition = "autoscaling:EC2_INSTANCE_LAUNCHING"
	Terminating Transition = "autoscaling:EC2_INSTANCE_TERMINATING"
)

// Result is the verdict on a lifecycle action.
type Result string

// The results.
const (
	Continue Result = "CONTINUE"
	Abandon  Result = "ABANDON"
)

// Ending is how a lifecycle action came to its end.
type Ending string

// The endings. Skipped means that another hook's ABANDON, or another activity, overtook the action.
const (
	Completed   Ending = "completed"
	TimedOut    Ending = "timed out"
	HookDeleted Ending = "hook deleted"
	Skipped     Ending = "skipped"
)

// Hook is a lifecycle hook.
type Hook struct {
	Name string
	// Transition is Terminating by default.
	Transition Transition
	// HeartbeatTimeout is an hour by default. PutHook, unlike the API, accepts less than 30 s.
	HeartbeatTimeout time.Duration
	// GlobalTimeout is by default AWS's: 48 hours or 100 heartbeat timeouts, whichever is less.
	GlobalTimeout time.Duration
	// DefaultResult is Abandon by default.
	DefaultResult Result
	Metadata      string
}

// LifecycleAction is the record of one hook holding one instance.
type LifecycleAction struct {
	Group, Hook, InstanceID, Token string
	Transition                     Transition
	Started                        time.Time
	Heartbeats                     []time.Time
	// Ending, Ended and Result are zero while the action is pending. A skipped one has no Result.
	Ending Ending
	Ended  time.Time
	Result Result
	// CompletedBy is the ARN of the role that completed the action, or AdminARN.
	CompletedBy string
}

type action struct {
	LifecycleAction
	hook     *Hook
	instance *instance
}

// PutHook creates or replaces a hook on a group.
func (a *Account) PutHook(groupName string, hook Hook) error {
	defer a.lock()()
	g, err := a.findGroup(groupName)
	if err == nil {
		g.putHook(hook)
	}
	return err
}

// DeleteHook deletes a hook, and completes its pending actions.
func (a *Account) DeleteHook(groupName, hookName string) error {
	defer a.lock()()
	return a.deleteHook(groupName, hookName)
}

// Hooks returns a group's hooks, sorted by name.
func (a *Account) Hooks(groupName string) []Hook {
	defer a.lock()()
	g := a.groups[groupName]
	if g == nil {
		return nil
	}
	return convert(sortedValues(g.hooks), func(h *Hook) Hook { return *h })
}

// LifecycleActions returns the actions of one instance, or of all if the ID is empty, oldest first.
func (a *Account) LifecycleActions(instanceID string) []LifecycleAction {
	defer a.lock()()
	actions := keep(a.actions, func(act *action) bool { return instanceID == "" || act.InstanceID == instanceID })
	return convert(actions, func(act *action) LifecycleAction {
		record := act.LifecycleAction
		record.Heartbeats = slices.Clone(record.Heartbeats)
		return record
	})
}

func (g *group) putHook(hook Hook) {
	hook.Transition = cmp.Or(hook.Transition, Terminating)
	hook.DefaultResult = cmp.Or(hook.DefaultResult, Abandon)
	hook.HeartbeatTimeout = cmp.Or(hook.HeartbeatTimeout, time.Hour)
	hook.GlobalTimeout = cmp.Or(hook.GlobalTimeout, min(48*time.Hour, 100*hook.HeartbeatTimeout))
	if existing := g.hooks[hook.Name]; existing != nil {
		*existing = hook // Pending actions point at it.
		return
	}
	g.hooks[hook.Name] = &hook
}

func (a *Account) deleteHook(groupName, hookName string) error {
	g, err := a.findGroup(groupName)
	if err != nil {
		return err
	}
	hook := g.hooks[hookName]
	if hook == nil {
		return invalid("No Lifecycle Hook found with name %s for group %s", hookName, groupName)
	}
	delete(g.hooks, hookName)
	result := Continue
	if hook.Transition == Launching {
		result = Abandon
	}
	for _, act := range a.actions {
		if act.hook == hook && act.Ending == "" {
			act.end(HookDeleted, result)
		}
	}
	return nil
}

// fireHooks holds an instance's move until every hook has said CONTINUE, or one has said ABANDON.
func (a *Account) fireHooks(i *instance, proceed func(Result)) {
	m, g := i.move, i.group
	detailType := "EC2 Instance-terminate Lifecycle Action"
	if m.transition == Launching {
		detailType = "EC2 Instance-launch Lifecycle Action"
	}
	for _, hook := range sortedValues(g.hooks) {
		if hook.Transition != m.transition {
			continue
		}
		act := &action{hook: hook, instance: i, LifecycleAction: LifecycleAction{
			Group: g.Name, Hook: hook.Name, InstanceID: i.ID, Token: newUUID(), Transition: m.transition, Started: time.Now(),
		}}
		a.actions, m.pending = append(a.actions, act), append(m.pending, act)
		a.armTimeout(act)
		a.emit("aws.autoscaling", detailType, act.Started, []string{g.arn}, wire.Object{
			"LifecycleActionToken": act.Token,
			"AutoScalingGroupName": g.Name,
			"LifecycleHookName":    hook.Name,
			"EC2InstanceId":        i.ID,
			"LifecycleTransition":  m.transition,
			"NotificationMetadata": wire.Optional(hook.Metadata),
			"Origin":               m.origin,
			"Destination":          m.destination,
			"Action":               wire.Optional(m.action),
		})
	}
	if len(m.pending) == 0 {
		m.status = "InProgress"
		proceed(Continue)
		return
	}
	m.status, m.proceed = "MidLifecycleAction", proceed
	i.LifecycleState = m.state + ":Wait"
}

// armTimeout ends the action with its hook's default result, unless a heartbeat comes first.
func (a *Account) armTimeout(act *action) {
	heartbeats := len(act.Heartbeats)
	left := min(act.hook.HeartbeatTimeout, time.Until(act.Started.Add(act.hook.GlobalTimeout)))
	a.after(left, func() {
		if act.Ending == "" && len(act.Heartbeats) == heartbeats {
			act.end(TimedOut, act.hook.DefaultResult)
		}
	})
}

func (act *action) end(how Ending, result Result) {
	act.Ending, act.Ended, act.Result = how, time.Now(), result
	m := act.instance.move
	m.pending = keep(m.pending, func(other *action) bool { return other != act })
	if result == Abandon {
		m.dropPending(Skipped)
	}
	if len(m.pending) == 0 {
		m.status, act.instance.LifecycleState = "InProgress", m.state+":Proceed"
		m.proceed(result)
	}
}

func (m *move) dropPending(how Ending) {
	for _, act := range m.pending {
		act.Ending, act.Ended = how, time.Now()
	}
	m.pending = nil
}
