package account

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account/wire"
)

// RefreshOptions choose among the behaviours that AWS's documents leave open.
type RefreshOptions struct {
	// WaitsForHooks keeps the next batch back until the last one's old instances are gone. Without it
	// a refresh waits for the termination hook only at its very end.
	WaitsForHooks bool
	// HookCanFail has a wait for the termination hook count against Patience.
	HookCanFail bool
	// Patience is how long a refresh may stand still before it fails. Default one hour.
	Patience time.Duration
}

const refreshTick = 50 * time.Millisecond

// preferences are those of a refresh, with the defaults filled in.
type preferences struct {
	minHealthy, maxHealthy int
	// maxGiven matters even at 100: only with a maximum does a refresh launch first.
	maxGiven, skipMatching  bool
	ignoresProtected        bool
	refreshesProtected      bool
	warmup, checkpointDelay time.Duration
	checkpoints             []int
	// version is that of the desired configuration, if there is one.
	version int
}

func (p preferences) launchesFirst() bool { return p.minHealthy == 100 && p.maxGiven }

// batchSize is one where the bounds allow nothing.
func (p preferences) batchSize(desired int) int {
	if p.launchesFirst() {
		return max(desired*p.maxHealthy/100-desired, 1)
	}
	return max(desired-percentOf(desired, p.minHealthy), 1)
}

// percentOf rounds up.
func percentOf(count, percent int) int { return (count*percent + 99) / 100 }

type refresh struct {
	preferences
	id, status, reason string
	started, ended     time.Time
	// old holds the instances to replace, and taken those of them that it has begun to terminate.
	old, taken []*instance
	// surge is how many instances the group keeps beyond its desired capacity.
	surge int
	// batch is the size of the one under way, and passed counts the checkpoints behind it.
	batch, passed     int
	movedAt, resumeAt time.Time
}

func (r *refresh) active() bool { return r != nil && r.ended.IsZero() }

func (g *group) latestRefresh() *refresh {
	if len(g.refreshes) == 0 {
		return nil
	}
	return g.refreshes[len(g.refreshes)-1]
}

// wanted is how many instances the group keeps in service or pending.
func (g *group) wanted() int {
	if r := g.latestRefresh(); r.active() {
		return g.desired + r.surge
	}
	return g.desired
}

func (g *group) staying() []*instance { return keep(sortedValues(g.members), (*instance).stays) }

func (i *instance) stays() bool { return !i.warm() && !i.retained() && !i.leavingForGood() }

func (a *Account) startRefresh(g *group, p preferences) *refresh {
	r := &refresh{preferences: p, id: newUUID(), status: "Pending", started: time.Now()}
	r.old = keep(g.staying(), func(i *instance) bool {
		return (!p.skipMatching || i.TemplateVersion != cmp.Or(p.version, g.launches())) && (!i.Protected || !p.ignoresProtected)
	})
	g.refreshes = append(g.refreshes, r)
	a.after(a.options.TransitionTime, func() {
		if r.status == "Pending" {
			r.status, r.movedAt = "InProgress", time.Now()
			a.emitRefresh(g, r, "Started")
		}
		a.followRefresh(g, r)
	})
	return r
}

func (a *Account) followRefresh(g *group, r *refresh) {
	if a.groups[g.Name] != g || !r.active() {
		return
	}
	if r.status == "Cancelling" {
		a.windDown(g, r)
	} else {
		a.advanceRefresh(g, r, time.Now())
	}
	if r.active() {
		a.after(refreshTick, func() { a.followRefresh(g, r) })
	}
}

// left returns the old instances that have not begun to leave, by the refresh's doing or another's.
func (r *refresh) left() []*instance {
	return keep(r.old, func(i *instance) bool { return i.group != nil && !i.leavingForGood() && !i.retained() })
}

func (r *refresh) replaceable() []*instance {
	return keep(r.left(), func(i *instance) bool { return i.LifecycleState == inService && (!i.Protected || r.refreshesProtected) })
}

func (a *Account) advanceRefresh(g *group, r *refresh, now time.Time) {
	if slices.ContainsFunc(g.Suspended, func(name string) bool { return name == "Launch" || name == "Terminate" || name == "InstanceRefresh" }) {
		r.movedAt, r.reason = now, "Paused due to suspended processes"
		return
	}
	healthy := 0
	for _, i := range g.members {
		if i.stays() && i.LifecycleState == inService && (i.inServiceAt.Before(r.started) || now.Sub(i.inServiceAt) >= r.warmup) {
			healthy++
		}
	}
	for _, i := range r.replaceable() {
		if r.surge == 0 || healthy <= g.desired {
			break
		}
		r.surge, healthy = r.surge-1, healthy-1
		a.take(r, i)
	}
	r.surge = min(r.surge, len(r.left()))
	onHook := slices.ContainsFunc(r.taken, (*instance).leavingForGood)
	switch options := a.options.Refresh; {
	case r.batch > 0 && (r.surge > 0 || healthy < g.desired):
		a.standStill(g, r, "Waiting for new instances to be healthy and warm")
	case onHook && (options.WaitsForHooks || len(r.left()) == 0):
		if r.reason = "Waiting for terminating instances"; options.HookCanFail {
			a.standStill(g, r, r.reason)
		} else {
			r.movedAt = now
		}
	case len(r.left()) == 0:
		a.endRefresh(g, r, "Successful", "Succeeded")
	case now.Before(r.resumeAt):
		r.movedAt = now
	case r.quota(g) <= 0:
		a.passCheckpoint(g, r, now)
	case len(r.replaceable()) == 0:
		a.standStill(g, r, "Waiting for instances that are protected from scale in")
	default:
		a.beginBatch(g, r)
	}
}

// quota is how many more instances may be replaced before the next checkpoint. A checkpoint is a share of
// the whole group that must be new, so instances that were skipped or scaled out count towards it.
func (r *refresh) quota(g *group) int {
	if r.passed == len(r.checkpoints) {
		return len(r.left())
	}
	return percentOf(g.desired, r.checkpoints[r.passed]) - (g.desired - len(r.left()))
}

// passCheckpoint ends a refresh whose last checkpoint is under 100.
func (a *Account) passCheckpoint(g *group, r *refresh, now time.Time) {
	for r.passed < len(r.checkpoints) && r.quota(g) <= 0 {
		r.passed++
	}
	if r.passed == len(r.checkpoints) {
		a.endRefresh(g, r, "Successful", "Succeeded")
		return
	}
	r.batch, r.resumeAt, r.reason = 0, now.Add(r.checkpointDelay), "Waiting for the checkpoint's delay"
	a.emitRefresh(g, r, "Checkpoint Reached")
}

func (a *Account) beginBatch(g *group, r *refresh) {
	next := r.replaceable()
	r.batch, r.movedAt = min(r.batchSize(g.desired), r.quota(g), len(next)), time.Now()
	if r.launchesFirst() {
		r.surge = r.batch
		a.replenish(g)
		return
	}
	for _, i := range next[:r.batch] {
		a.take(r, i)
	}
}

func (a *Account) take(r *refresh, i *instance) {
	r.taken, r.movedAt = append(r.taken, i), time.Now()
	a.terminateInGroup(i, byRefresh)
}

func (a *Account) standStill(g *group, r *refresh, reason string) {
	if r.reason = reason; time.Since(r.movedAt) > cmp.Or(a.options.Refresh.Patience, time.Hour) {
		a.endRefresh(g, r, "Failed", "Failed")
	}
}

// windDown waits for the instances in transition. It undoes nothing.
func (a *Account) windDown(g *group, r *refresh) {
	if !slices.ContainsFunc(sortedValues(g.members), func(i *instance) bool { return i.move != nil }) {
		a.endRefresh(g, r, "Cancelled", "Cancelled")
	}
}

func (a *Account) endRefresh(g *group, r *refresh, status, event string) {
	if r.status, r.ended = status, time.Now(); status != "Failed" {
		r.reason = ""
	}
	if status == "Successful" {
		g.pinned = cmp.Or(r.version, g.pinned)
	}
	a.emitRefresh(g, r, event)
	a.shed(g)
}

func (a *Account) emitRefresh(g *group, r *refresh, what string) {
	a.emit("aws.autoscaling", "EC2 Auto Scaling Instance Refresh "+what, time.Now(), []string{g.arn},
		wire.Object{"InstanceRefreshId": r.id, "AutoScalingGroupName": g.Name})
}

// shed terminates what a group has beyond its desired capacity, from the oldest version of its launch template on.
func (a *Account) shed(g *group) {
	staying := g.staying()
	candidates := keep(staying, func(i *instance) bool { return !i.Protected })
	slices.SortStableFunc(candidates, func(x, y *instance) int { return cmp.Compare(x.TemplateVersion, y.TemplateVersion) })
	for _, i := range candidates[:min(max(len(staying)-g.wanted(), 0), len(candidates))] {
		a.terminateInGroup(i, fmt.Sprintf(byLowerDesired, len(staying), g.wanted()))
	}
}
