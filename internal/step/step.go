// Package step runs one step of a drain. Around the step's own work it opens the document, notices
// a redrive, keeps the hook alive, turns an error into a retry or a failure, and routes the result.
package step

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/event"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// Input is what the state machine gives each Task.
type Input struct {
	Drain json.RawMessage `json:"drain"`
	// Stage names the Task, and LeadsTo the answers that its Choice can take in this execution's graph.
	// The first of them is the stage's first Wait.
	Stage   stage.Name   `json:"stage"`
	LeadsTo []stage.Name `json:"leadsTo"`
	// UserStep and Point are sent by the Task of one of the user's steps.
	UserStep string       `json:"userStep,omitempty"`
	Point    config.Point `json:"point,omitempty"`

	ExecutionARN string `json:"executionArn"`
	StartTime    string `json:"startTime"`
	RedriveCount int    `json:"redriveCount"`
}

// execution names the execution in its documents. With the start time in it, no input can guess it.
func (in Input) execution() string {
	return strings.TrimSpace(cloud.ExecutionName(in.ExecutionARN) + " " + in.StartTime)
}

// Run is one invocation of a step.
type Run struct {
	Env *lambdaenv.Env
	// Settings are those under the drain's policy.
	Settings     config.Settings
	Stage        stage.Stage
	AWS          *cloud.Account
	Doc          *drain.Document
	ExecutionARN string
	StartedAt    time.Time
}

// Work is what a step does. With an error, it may return a result that the drain can follow until
// the step is tried again. Otherwise the drain waits for that in the stage's first Wait.
type Work func(context.Context, *Run) (stage.Result, error)

// StartOver is the error of a step that has found the world changed, and says how. It is no fault:
// the drain goes back to ResolveNode and keeps its progress.
type StartOver string

func (why StartOver) Error() string { return string(why) }

// Open starts a run on a Task's input.
func Open(env *lambdaenv.Env, input Input) *Run {
	now := env.Now()
	d := event.Open(input.Drain, env.Deployment.Region, input.execution(), now)
	return &Run{
		Env: env, Settings: env.Deployment.Under(d.Policy), AWS: env.AWS, Doc: d, ExecutionARN: input.ExecutionARN, StartedAt: now,
	}
}

// Now returns the time as documents hold it.
func (r *Run) Now() time.Time { return r.Env.Now() }

// Logger returns a logger whose lines say which drain they belong to.
func (r *Run) Logger() *slog.Logger {
	return r.Env.Log.With("cluster", r.Doc.Cluster, "node", r.Doc.Node.Name, "instance", r.Doc.Instance.ID,
		"execution", cloud.ExecutionName(r.ExecutionARN))
}

// Serve answers the state machine's calls until the process ends.
func Serve(env *lambdaenv.Env, work Work) {
	lambdaenv.Serve(env, func(ctx context.Context, input Input) (*drain.Document, error) { return work.Handle(ctx, env, input) })
}

// Handle answers one call.
func (work Work) Handle(ctx context.Context, env *lambdaenv.Env, input Input) (*drain.Document, error) {
	current := stage.Named(input.Stage)
	if input.UserStep != "" {
		current = stage.OfUser(input.Point, input.UserStep)
	}
	if current.Name == "" || len(input.LeadsTo) == 0 {
		return nil, throw(outdatedGraph("has a Task that this release does not know"))
	}
	ctx, cancel := context.WithTimeout(ctx, current.Limit())
	defer cancel()
	run := Open(env, input)
	run.advance(ctx, current, work, input.RedriveCount)
	switch d := run.Doc; {
	case d.Failure != nil && (d.Failure.Name == failure.GraphOutdated || !slices.Contains(input.LeadsTo, d.Next)):
		// The Task's Catch leads to NeedsAttention, and also marks this step as the one that failed.
		return nil, throw(d.Failure)
	case slices.Contains(input.LeadsTo, d.Next):
		return d, nil
	case !current.LeadsTo(d.Next):
		what := fmt.Sprintf("%s asked for %s, which is none of its exits", current.Name, d.Next)
		return nil, failure.New(failure.StepFailed, what, "report this as a bug")
	default:
		// The Choice would take this answer for a yes. A throw would lose what the step has just counted, so the
		// document goes once round the stage's Wait, and the next call throws.
		d.Detour(input.LeadsTo[0], outdatedGraph(fmt.Sprintf("has no way from %s to %s", current.Name, d.Next)))
		return d, nil
	}
}

// outdatedGraph makes the attention function continue the drain in a new execution.
func outdatedGraph(lack string) *failure.Failure {
	return failure.New(failure.GraphOutdated, "this execution's graph "+lack, "let the deploy finish")
}

func throw(problem *failure.Failure) error { return lambdaenv.Throw(problem.Name, problem.Message()) }

// advance runs a step, and leaves in the document where the drain goes from there.
func (r *Run) advance(ctx context.Context, current stage.Stage, work Work, redrives int) {
	d := r.Doc
	r.Stage = current
	defer r.measureHarm(r.harmSoFar())
	result := d.Enter(current.Name, redrives, r.StartedAt)
	if result.IsZero() {
		result = r.outlastErrors(ctx, current, work)
	}
	d.Route(current, result, r.Now())
	level := slog.LevelInfo
	if d.Trouble != nil || d.Failure != nil || result.Warning {
		level = slog.LevelWarn
	}
	r.Logger().Log(ctx, level, d.Summary, "step", current.Name, "next", d.Next, "waitSeconds", d.WaitSeconds)
}

func (r *Run) outlastErrors(ctx context.Context, current stage.Stage, work Work) stage.Result {
	d := r.Doc
	result, err := r.attempt(ctx, current, work)
	if why, changed := errors.AsType[StartOver](err); changed {
		return stage.GoTo(stage.ResolveNode, string(why)+": starting over")
	}
	if err == nil {
		d.RecordSuccess(current.Name, result)
		return result
	}
	retry := d.RecordError(current.Name, cloud.Explain(err), r.Now())
	if d.Failure != nil || result.IsZero() {
		return retry
	}
	result.Summary = retry.Summary
	return result
}

func (r *Run) attempt(ctx context.Context, current stage.Stage, work Work) (stage.Result, error) {
	if r.Settings.Observes() && !current.Observes {
		return stage.Result{}, StartOver("the stack is now in observe mode")
	}
	instead := r.Doc.Admit(current, r.StartedAt)
	if current.Heartbeats {
		if err := r.KeepHook(ctx); err != nil {
			return stage.Result{}, err
		}
	}
	if !instead.IsZero() {
		return instead, nil
	}
	return work(ctx, r)
}

// KeepHook heartbeats, if a step that began at StartedAt must.
func (r *Run) KeepHook(ctx context.Context) error {
	d := r.Doc
	if !d.Hook.NeedsBeat(r.StartedAt) || d.OutOfTime(r.StartedAt) {
		return nil
	}
	held, err := r.AWS.Heartbeat(ctx, cloud.ActionOf(d.Request))
	if err != nil && !cloud.Denied(err) {
		return err
	}
	// ResolveNode asks again, and knows how far to believe the answer. It can also tell a deleted group from a missing grant.
	d.Hook.Beat(r.StartedAt)
	switch {
	case d.Hook.Held && err != nil:
		d.Hook.Lose()
		return StartOver("AWS refused the hook's heartbeat")
	case d.Hook.Held && !held:
		d.Hook.Lose()
		return StartOver("the hook no longer holds the instance")
	case !d.Hook.Held && held:
		return StartOver("the hook holds the instance after all")
	}
	return nil
}
