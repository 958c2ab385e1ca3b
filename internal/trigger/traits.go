package trigger

// Traits is how the drains of one trigger differ from those of another.
type Traits struct {
	// Involuntary says that the request's deadline holds whatever we do. It binds every drain of the
	// instance, and evictions go before anything to do with load balancers.
	Involuntary bool
	// AlreadyDown says that the event reports a machine that is stopping or has stopped.
	AlreadyDown bool
	// Scheduled says that the deadline is a maintenance window, which AWS may move or withdraw.
	Scheduled bool

	// Queues says that the drain needs a slot before it evicts, and TimesOut that drain.timeout applies.
	Queues, TimesOut bool
	// Forces says that budgets do not count.
	Forces bool
	// LeavesBalancersWithoutNode is false where the instance is expected to live on: with no Node to
	// record a deregistration, nothing would ever undo it.
	LeavesBalancersWithoutNode bool

	// Restore is when the Node of an instance that has survived returns to service.
	Restore Restore
}

// Restore is a condition for undoing a drain. An uncordon by hand meets each of them.
type Restore int

// The conditions.
const (
	OnRestart           Restore = iota // the machine has booted again
	OnRestartOrDeadline                // or it still runs well after the deadline
	OnRestartOrDelay                   // or events.restoreAfter has passed
	WhenInService                      // its group has it in service again
	AfterMaintenance                   // no window is due within the lead time
)

var traits = map[Trigger]Traits{
	Termination:         {Queues: true, TimesOut: true, LeavesBalancersWithoutNode: true, Restore: WhenInService},
	Final:               {Forces: true, LeavesBalancersWithoutNode: true, Restore: WhenInService},
	Manual:              {Queues: true, TimesOut: true, LeavesBalancersWithoutNode: true, Restore: OnRestart},
	Rebalance:           {Queues: true, TimesOut: true, Restore: OnRestartOrDelay},
	Maintenance:         {Queues: true, Scheduled: true, Restore: AfterMaintenance},
	Spot:                {Involuntary: true, LeavesBalancersWithoutNode: true, Restore: OnRestartOrDeadline},
	CapacityReservation: {Involuntary: true, LeavesBalancersWithoutNode: true, Restore: OnRestartOrDeadline},
	StateChange:         {Involuntary: true, AlreadyDown: true, Restore: OnRestartOrDeadline},
}

// Traits returns those of the trigger.
func (t Trigger) Traits() Traits { return traits[t] }

// Drains reports whether the trigger is one that starts a drain.
func (t Trigger) Drains() bool {
	_, known := traits[t]
	return known
}

// Traits returns those of the request's trigger.
func (r Request) Traits() Traits { return r.Trigger.Traits() }
