// Package step runs one step of a drain. Around the step's own work it opens the document, notices
// a redrive, keeps the hook alive, turns an error into a retry or a failure, and picks the next step.
package step

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/event"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Input is what the state machine gives each Task.
type Input struct {
	Drain        json.RawMessage `json:"drain"`
	ExecutionARN string          `json:"executionArn"`
	RedriveCount int             `json:"redriveCount"`
}

// Run is one invocation of a step.
type Run struct {
	*lambdaenv.Env
	Doc          *drain.Document
	ExecutionARN string
	StartedAt    time.Time
}

// Open starts a run on a Task's input.
func Open(env *lambdaenv.Env, input Input) *Run {
	now := Now()
	return &Run{Env: env, Doc: event.Open(input.Drain, env.Region, now), ExecutionARN: input.ExecutionARN, StartedAt: now}
}

// Now returns the time as documents hold it.
func Now() time.Time { return time.Now().UTC().Truncate(time.Millisecond) }

// Logger returns a logger whose lines say which drain they belong to.
func (r *Run) Logger() *slog.Logger {
	return r.Log.With("cluster", r.Doc.Cluster, "node", r.Doc.Node.Name, "instance", r.Doc.Instance.ID,
		"execution", r.ExecutionARN[strings.LastIndex(r.ExecutionARN, ":")+1:])
}

// Serve makes work the function behind a state.
func Serve(env *lambdaenv.Env, name drain.Step, work func(context.Context, *Run) error) {
	lambdaenv.Serve(env, func(ctx context.Context, input Input) (*drain.Document, error) {
		ctx, cancel := context.WithTimeout(ctx, timing.StepLimit)
		defer cancel()
		run := Open(env, input)
		d := run.Doc
		if d.Failure == nil && d.Enter(name, input.RedriveCount, run.StartedAt) {
			if err := run.attempt(ctx, name, work); err != nil {
				d.Stumble(name, cloud.Explain(err), Now())
			} else {
				d.Succeed(name)
			}
		}
		d.Route(Now())
		level := slog.LevelInfo
		if d.Trouble != nil || d.Failure != nil {
			level = slog.LevelWarn
		}
		run.Logger().Log(ctx, level, d.Summary, "step", name, "next", d.Next, "waitSeconds", d.WaitSeconds)
		return d, nil
	})
}

func (r *Run) attempt(ctx context.Context, name drain.Step, work func(context.Context, *Run) error) error {
	d := r.Doc
	// ResolveNode looks at the hook for itself, and Complete is about to end it.
	if name != drain.ResolveNode && name != drain.Complete && d.Hook.NeedsBeat(r.StartedAt) {
		held, err := r.AWS.Heartbeat(ctx, cloud.ActionOf(d.Request))
		if err != nil {
			return err
		}
		d.Hook.Held, d.Hook.BeatAt = held, r.StartedAt
		if !held {
			d.LookAgain("the hook no longer holds the instance")
			return nil
		}
	}
	return work(ctx, r)
}
