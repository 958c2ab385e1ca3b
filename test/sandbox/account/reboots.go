package account

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

// byStatusCheck is the cause with which a group replaces an instance that has been down for long.
const byStatusCheck = outOfService + "an EC2 instance status checks failure."

// SetBootFails keeps an instance down after its next reboot, until this is called again with false.
func (a *Account) SetBootFails(id string, fails bool) error {
	return a.withInstance(id, func(i *instance) error {
		if i.bootFails = fails; !fails {
			a.comeUp(i)
		}
		return nil
	})
}

func (a *Account) rebootInstances(req *request) (wire.Object, error) {
	found, err := a.findInstances(req.params.List("InstanceId"))
	for _, i := range found {
		if i.State != Running && !i.dead() {
			return nil, badRequest("IncorrectState", "Cannot reboot instance %s that is currently in %s state.", i.ID, i.State)
		}
	}
	// EC2 queues the reboots, and passes over an instance that is terminated.
	for _, i := range found {
		a.after(a.options.TransitionTime/2, func() { a.reboot(i) })
	}
	return wire.Object{"return": true}, err
}

// reboot changes neither the instance's state nor its launch time, and sends no event.
func (a *Account) reboot(i *instance) {
	if i.State != Running {
		return
	}
	i.Rebooting, i.Reboots = true, append(slices.Clone(i.Reboots), time.Now())
	a.changes.Post(i.snapshot())
	count := len(i.Reboots)
	a.after(cmp.Or(a.options.RebootTime, 2*a.options.TransitionTime), func() {
		if len(i.Reboots) == count && !i.bootFails {
			a.comeUp(i)
		}
	})
	a.after(a.unhealthyAfter(), func() { a.checkHealth(i) })
}

func (a *Account) comeUp(i *instance) {
	if i.Rebooting {
		i.Rebooting = false
		a.changes.Post(i.snapshot())
	}
}

func (a *Account) unhealthyAfter() time.Duration {
	return cmp.Or(a.options.UnhealthyAfter, 2*time.Minute)
}

// checkHealth replaces an instance that has been down for too long, unless its group has either process suspended.
func (a *Account) checkHealth(i *instance) {
	if i.group == nil || !i.Rebooting || i.LifecycleState != inService || time.Since(i.Reboots[len(i.Reboots)-1]) < a.unhealthyAfter() {
		return
	}
	if !slices.Contains(i.group.Suspended, "HealthCheck") && !slices.Contains(i.group.Suspended, "ReplaceUnhealthy") {
		a.terminateInGroup(i, byStatusCheck)
	}
}

var processes = []string{
	"Launch", "Terminate", "AddToLoadBalancer", "AlarmNotification", "AZRebalance", "HealthCheck", "InstanceRefresh", "ReplaceUnhealthy", "ScheduledActions",
}

// processesIn takes a call that names none for all of them.
func (a *Account) processesIn(p wire.Params) (*group, []string, error) {
	names := p.List("ScalingProcesses.member")
	if len(names) == 0 {
		names = processes
	}
	for _, name := range names {
		if !slices.Contains(processes, name) {
			return nil, nil, invalid("Invalid scaling process name: %s", name)
		}
	}
	g, err := a.findGroup(p["AutoScalingGroupName"])
	return g, names, err
}

func (a *Account) suspendProcesses(req *request) (wire.Object, error) {
	g, names, err := a.processesIn(req.params)
	if err == nil {
		g.Suspended = slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.Suspended, names))))
	}
	return wire.Object{}, err
}

func (a *Account) resumeProcesses(req *request) (wire.Object, error) {
	g, names, err := a.processesIn(req.params)
	if err != nil {
		return nil, err
	}
	g.Suspended = keep(g.Suspended, func(name string) bool { return !slices.Contains(names, name) })
	for _, i := range sortedValues(g.members) {
		a.checkHealth(i)
	}
	return wire.Object{}, nil
}
