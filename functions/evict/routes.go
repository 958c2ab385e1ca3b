package evict

import (
	"context"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/eviction"
	"github.com/nodedrainer/node-drainer/internal/nodestep"
	"github.com/nodedrainer/node-drainer/internal/serving"
	"github.com/nodedrainer/node-drainer/internal/targets"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// lookEvery is how often a step reads again what pods are waiting for. All drains share ELB's allowance.
var lookEvery = map[eviction.Look]time.Duration{eviction.AtEndpoints: 200 * time.Millisecond, eviction.AtBalancers: time.Second}

// turnPatience is how long a pod that is out of rotation waits for its turn at ELB's allowance.
const turnPatience = 5 * time.Second

// routes is what a step knows of the ways on which requests reach the pods.
type routes struct {
	*targets.Routes
	// lookedAt is when each look was last taken at each Service, even if it failed.
	lookedAt map[serviceLook]time.Time
}

type serviceLook struct {
	service string
	look    eviction.Look
}

func newRoutes(run *nodestep.Run) routes {
	return routes{targets.NewRoutes(run), map[serviceLook]time.Time{}}
}

// due returns the Services at which the plan wants that look now, and when it wants it at the next of the others.
func (r routes) due(plan eviction.Plan, look eviction.Look, now time.Time) (services []serving.Service, next time.Time) {
	for _, decision := range plan.Where(func(p eviction.Decision) bool { return p.Look == look }) {
		for _, service := range decision.Services() {
			at := r.lookedAt[serviceLook{service.String(), look}].Add(lookEvery[look])
			if now.Before(at) {
				next = timing.Earliest(next, at)
			} else if !slices.ContainsFunc(services, func(other serving.Service) bool { return other.String() == service.String() }) {
				services = append(services, service)
			}
		}
	}
	return services, next
}

// dueAt returns when the plan wants its next look, or the zero time.
func (r routes) dueAt(plan eviction.Plan, now time.Time) (at time.Time) {
	for look := range lookEvery {
		services, next := r.due(plan, look, now)
		if len(services) > 0 {
			next = now
		}
		at = timing.Earliest(at, next)
	}
	return at
}

// readRoutes takes the looks that are due, and reports whether there was one.
func (r *round) readRoutes(ctx context.Context, plan eviction.Plan) (bool, error) {
	now := r.Now()
	wholly, _ := r.routes.due(plan, eviction.AtBalancers, now)
	partly, _ := r.routes.due(plan, eviction.AtEndpoints, now)
	all := slices.Concat(wholly, partly)
	if len(all) == 0 {
		return false, nil
	}
	if r.DeadlineNear() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, urgentAnswerWithin)
		defer cancel()
	}
	err := r.routes.ReadEndpoints(ctx, all)
	if err == nil {
		err = r.readGroups(ctx, plan, wholly)
	}
	for look, services := range map[eviction.Look][]serving.Service{eviction.AtBalancers: wholly, eviction.AtEndpoints: all} {
		for _, service := range services {
			r.routes.lookedAt[serviceLook{service.String(), look}] = r.Now()
		}
	}
	progress := &r.Doc.Rotation
	progress.Read(err != nil, now)
	switch {
	case err == nil:
	case r.outlasts(err) && (isDenial(err) || progress.UnreadFor(r.Now()) >= progress.Patience()):
		progress.GiveUp()
		r.routes.GoWithout(wholly, now, err)
	case !r.outlasts(err) && !targets.NotNow(err):
		return false, err
	}
	return true, nil
}

// readGroups does not keep a pod out of rotation for the sake of other drains' calls. Each such pod has had its turn once,
// to be taken out, so these calls cannot come in a flood.
func (r *round) readGroups(ctx context.Context, plan eviction.Plan, services []serving.Service) error {
	err := r.routes.ReadGroups(ctx, services)
	if !targets.NoTurn(err) || r.Doc.Rotation.UnreadFor(r.Now()) < turnPatience {
		return err
	}
	pressing, _ := r.routes.due(plan.Where(eviction.Decision.AwaitsReadOutOfRotation), eviction.AtBalancers, r.Now())
	if failed := r.routes.ReadGroupsOutOfTurn(ctx, pressing); failed != nil || len(pressing) >= len(services) {
		return failed
	}
	return err
}
