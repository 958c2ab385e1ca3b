package main

import (
	"cmp"
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// fateOf says what becomes of the instance of a hook's drain that has failed or was stopped. It does without
// any read that the operator is not allowed.
func (s *stack) fateOf(ctx context.Context, o overview) string {
	const final = "Auto Scaling cannot take a termination back. "
	members, err := s.aws.Memberships(ctx, o.InstanceID)
	if member := members[o.InstanceID]; err == nil && !member.Waits() {
		return "The hook no longer holds it: it is " + cmp.Or(member.State, "in no group") + "."
	}
	if others, _ := s.executionsOf(ctx, o.InstanceID, ""); len(others) > 0 && others[0].onHook() && others[0].StartedAt.After(o.StartedAt) {
		return final + "The drain " + others[0].Name + " has taken over."
	}
	stoppedAt := cmp.Or(o.StoppedAt, time.Now())
	switch {
	case o.Trigger == trigger.Final && o.Status != cloud.Aborted:
		return final + "It is released, undrained, by " + display.Stamp(stoppedAt.Add(2*timing.SweepPeriod)) + "."
	case s.readSettings(ctx) != nil:
		return final + "It goes within drain.holdFor of " + display.Stamp(stoppedAt) + "; that setting could not be read."
	default:
		return o.document.AfterStop(s.Under(o.Policy).Drain.HoldFor.Std(), stoppedAt)
	}
}
