package nodestep

import (
	"cmp"
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/pause"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/step"
)

const (
	// pauseTrustedFor is how soon a drain that is evicting notices a pause.
	pauseTrustedFor = 2 * time.Second
	pauseTimeout    = time.Second
	// unreadableFor keeps a subnet without a way to Parameter Store from slowing every step.
	unreadableFor = 30 * time.Second
)

// Paused reports whether the operator has paused the drain. While the switch cannot be read, what it last
// showed stands.
func (r *Run) Paused(ctx context.Context) bool {
	d := r.Doc
	if !d.Pausable() {
		return false
	}
	if !r.Now().Before(d.Pause.ReadAgainAt) {
		r.readPause(ctx)
	}
	return d.Pause.Last.Holds(r.Now())
}

func (r *Run) readPause(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pauseTimeout)
	defer cancel()
	d := r.Doc
	pauses, err := r.AWS.WithAttempts(1).Pauses(ctx, r.Env.Deployment.Name, d.Cluster)
	switch d.Pause.ReadAgainAt = r.Now().Add(pauseTrustedFor); {
	case err == nil:
		d.Pause.Last = cmp.Or(pause.Holding(pauses, r.Now())...)
	case !cloud.Throttled(err):
		d.Pause.ReadAgainAt = r.Now().Add(unreadableFor)
		d.Note("the pause switch could not be read (" + string(failure.Of(cloud.Explain(err)).Name) + "), so a change of it may have gone unseen: run `drainctl doctor`")
	}
}

// Suspend gives up the drain's slot and its place, unless it has done so for this pause.
func (r *Run) Suspend(ctx context.Context) {
	d := r.Doc
	if !d.Pause.SuspendedAt.IsZero() {
		return
	}
	if !d.Turn.StartedAt.IsZero() {
		r.LeaveQueue(ctx)
	}
	d.Suspend(r.Now())
	r.Record(ctx, stage.GoOn(d.Pause.Last.String()).WithEvent("Paused"))
}

// YieldToPause sends a paused drain back to TakeTurn, which waits for the pause's end or for a deadline.
func (r *Run) YieldToPause(ctx context.Context) error {
	if !r.Paused(ctx) {
		return nil
	}
	r.Suspend(ctx)
	return step.StartOver(r.Doc.Pause.Last.String())
}
