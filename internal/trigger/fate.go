package trigger

// Fate is what becomes of an instance after its drain.
type Fate string

// The fates.
const (
	// Terminated also stands for a stop or a new root volume, after which no pod and no disk can be counted on.
	Terminated   Fate = ""
	WarmPool     Fate = "warmPool"
	Rebooted     Fate = "rebooted"
	KeepsRunning Fate = "keepsRunning"
)

// KeepsDisks reports whether the instance's own disks are sure to keep their data. A warm pool stops
// its instances as a rule, which erases an instance store.
func (f Fate) KeepsDisks() bool { return f == Rebooted || f == KeepsRunning }

// What a campaign does with the instance afterwards is the Detail of its drain by hand.
const (
	ThenStay   = "stay"
	ThenReboot = "reboot"
	// ThenReplace and ThenRemove both terminate it, but only the first makes its group launch another.
	ThenReplace = "replace"
	ThenRemove  = "remove"
)

// ByCampaign reports whether a campaign has asked for the drain.
func (r Request) ByCampaign() bool { return r.Trigger == Manual && r.Detail != "" }

// RoomComesAfter reports whether the node's room comes back, but only once the drain has ended.
func (r Request) RoomComesAfter() bool {
	return r.ByCampaign() && (r.Detail == ThenReboot || r.Detail == ThenReplace)
}

// Fate returns what the request's event does to the instance.
func (r Request) Fate() Fate {
	switch {
	case r.ByCampaign() && r.Detail == ThenReboot:
		return Rebooted
	case r.ByCampaign() && r.Detail != ThenStay:
		return Terminated
	case r.Trigger == Manual, r.Trigger == Rebalance:
		return KeepsRunning
	case r.Trigger == Maintenance:
		return r.WindowFate
	case r.Trigger == Termination && r.Detail == "WarmPool":
		return WarmPool
	default:
		return Terminated
	}
}

// NetworkMaintenance reports whether the request is for a window through which the instance keeps running.
// Its drain has no deadline.
func (r Request) NetworkMaintenance() bool {
	return r.Trigger == Maintenance && r.Fate() == KeepsRunning
}
