package campaign

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/pause"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

const (
	haltPoll = time.Minute
	// windowPoll is how soon a campaign that sleeps sees a deploy which has changed its windows.
	windowPoll = time.Hour
)

func (r *run) gate(ctx context.Context) (stage.Result, error) {
	b := &r.Doc.Batch
	switch halt, err := r.halt(ctx); {
	case err != nil:
		return stage.Result{}, err
	case halt.Holds():
		b.Waited = true
		return stage.Repeat(r.lookAgainAt(halt), r.Doc.Progress()+"; "+halt.Why).Via(halt.Wait), nil
	case b.Waited:
		b.Waited = false
		return stage.GoTo(stage.Plan, "the gates have opened: looking at the nodes again"), nil
	}
	// A drain is named for this time, to the second, and a node may need a second one.
	b.PassedAt = timing.Latest(r.Now(), b.PassedAt.Add(time.Second))
	return stage.GoOn("no pause, window or alarm holds the batch back"), nil
}

func (r *run) lookAgainAt(halt pause.Halt) time.Time {
	if halt.Wait == stage.WaitForDrainWindow {
		return timing.Earliest(halt.Until, r.Now().Add(windowPoll))
	}
	return timing.Earliest(halt.Until, r.Doc.PollAt(haltPoll, r.Now()))
}

// halt returns what keeps the batch from starting, or the zero Halt. What cannot be read is an error, and so no go-ahead.
func (r *run) halt(ctx context.Context) (pause.Halt, error) {
	if opens, now := r.opensAt(r.Doc.Batch.Policy, r.StartedAt), r.StartedAt; opens.After(now) {
		return pause.Halt{Why: "paused outside drain.windows, until " + display.Stamp(opens), Wait: stage.WaitForDrainWindow, Until: opens}, nil
	}
	if halt, err := r.pauseHalt(ctx); err != nil || halt.Holds() {
		return halt, err
	}
	return r.alarmHalt(ctx)
}

func (r *run) opensAt(policy string, now time.Time) time.Time {
	if r.Doc.Request.Now {
		return now
	}
	return campaign.OpensAt(r.Deployment.Under(policy).Drain.Windows, now)
}

func (r *run) pauseHalt(ctx context.Context) (pause.Halt, error) {
	d, keys := r.Doc, []string{r.Doc.Cluster}
	for _, group := range append(d.Batch.Groups(), d.Roll.Group) {
		keys = append(keys, pause.Keys(group)...)
	}
	pauses, err := r.AWS.Pauses(ctx, r.Deployment.Name, keys...)
	return pause.State{Last: cmp.Or(pause.Holding(pauses, r.Now())...)}.SwitchHalt(r.Now()), err
}

func (r *run) alarmHalt(ctx context.Context) (pause.Halt, error) {
	var names []string
	if !r.Doc.Request.Now {
		names = r.settings().Drain.Alarms
	}
	// A rollback may be what ends the campaign's own alarm.
	if r.Doc.Roll.BackFor == "" {
		names = slices.Concat(names, r.Doc.Request.Alarms)
	}
	firing, err := r.firing(ctx, names)
	if firing == "" {
		return pause.Halt{}, err
	}
	return pause.Halt{Why: "paused while " + firing, Wait: stage.WaitForAlarms}, nil
}

// firing says which of the alarms fires, or returns "". One that does not exist is an error.
func (r *run) firing(ctx context.Context, names []string) (string, error) {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	alarms, err := r.AWS.Alarms(ctx, names)
	if err != nil {
		return "", err
	}
	if missing := pause.Missing(names, alarms); missing != nil {
		missing.Fix = "make it, as a metric or composite alarm in the stack's account and region"
		return "", missing
	}
	return pause.Firing(alarms), nil
}
