// Package soak drains nodes under faults, and checks from the outside that every promise was kept.
// Run `make sandbox` first.
//
//	go test ./soak               a few fixed seeds
//	go test ./soak -drains=500   the seeds 1 to 500
//	go test ./soak -v -seed=42   one seed again
//
// Each drain has its own account and stack. Its seed fixes the scenario, and the fate of the nth
// request of each kind. How those requests interleave is up to the machine, so a seed that failed
// may take a few runs to fail again.
package soak

import (
	"math/rand/v2"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/eventbridge"
)

// scenario is all that a seed decides before the drain starts.
type scenario struct {
	Seed uint64

	// ScaleIn and Spot are the triggers. With both, the second follows the first after Gap.
	ScaleIn, Spot, SpotFirst bool
	Gap                      time.Duration

	// Plain pods have no budget, and Budgeted ones may go one at a time.
	Plain, Budgeted int
	// Blocked adds a pod whose budget has no room. Unless a spot notice arrives to override the
	// budget, its owner deletes it after BlockedFor.
	Blocked           bool
	BlockedFor        time.Duration
	DaemonSet, Volume bool
	// Exit, Detach and Deregistration are how long pods, volumes and targets take to go.
	Exit, Detach, Deregistration   time.Duration
	TargetGroups, ClassicBalancers int

	// OthersHook holds the instance too, and OthersCordon is on the node before the drain starts.
	OthersHook, OthersCordon bool

	HookEvent, SpotEvent eventbridge.Fault
	// Rate is the share of requests that meet a fault.
	Rate   float64
	Spells []spell
	// Restart gives the drain a control plane of its own, whose API server is killed after
	// RestartAfter, and once it is back, frozen for FreezeFor.
	Restart                 bool
	RestartAfter, FreezeFor time.Duration
	FirstSweep              time.Duration
}

// spell is a time, counted from the first trigger, in which every request to one service fails.
type spell struct {
	Kind         fault
	From, Length time.Duration
}

// A control plane costs as much as ten drains, so few seeds get their own.
const seedsPerRestart = 40

func newScenario(seed uint64) scenario {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	trigger := d.IntN(4)
	c := scenario{
		Seed:    seed,
		ScaleIn: trigger != 0, Spot: trigger <= 1, SpotFirst: d.chance(0.5), Gap: d.seconds(0, 5),
		Plain: 1 + d.IntN(2), Budgeted: 2 * d.IntN(2), Blocked: d.chance(0.25), BlockedFor: d.seconds(4, 12),
		DaemonSet: d.chance(0.4), Volume: d.chance(0.4),
		Exit: d.seconds(1, 4), Detach: d.seconds(1, 6), Deregistration: d.seconds(2, 10),
		TargetGroups: d.IntN(3), ClassicBalancers: d.IntN(2),
		OthersHook: d.chance(0.3), OthersCordon: d.chance(0.2),
		HookEvent: d.eventFault(), SpotEvent: d.eventFault(),
		Rate:    0.03 + 0.12*d.Float64(),
		Restart: seed%seedsPerRestart == 0, RestartAfter: d.seconds(0.5, 4), FreezeFor: d.seconds(3, 8),
		FirstSweep: d.seconds(0, sweepPeriod.Seconds()),
	}
	for _, kind := range []fault{lambdaThrottledSpell, awsThrottledSpell, apiDownSpell, apiStalledSpell} {
		if d.chance(0.2) {
			c.Spells = append(c.Spells, spell{kind, d.seconds(0, 10), d.seconds(2, 8)})
		}
	}
	return c
}

// noticeArrives reports whether the stack is told of a spot interruption.
func (c scenario) noticeArrives() bool { return c.Spot && !c.SpotEvent.Drop }

type dice struct{ *rand.Rand }

func (d dice) chance(share float64) bool { return d.Float64() < share }

func (d dice) seconds(from, to float64) time.Duration {
	return time.Duration((from + (to-from)*d.Float64()) * float64(time.Second)).Round(100 * time.Millisecond)
}

func (d dice) oneOf(faults ...fault) fault { return faults[d.IntN(len(faults))] }

func (d dice) eventFault() eventbridge.Fault {
	if d.chance(0.15) {
		return eventbridge.Fault{Drop: true}
	}
	fate := eventbridge.Fault{Double: d.chance(0.25)}
	if d.chance(0.25) {
		fate.Delay = d.seconds(1, 8)
	}
	return fate
}
