// Package campaignstep runs one step of a campaign. Around the step's own work it opens the document, notices a
// redrive, turns an error into a retry or a failure, and routes the result.
package campaignstep

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/stage"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Input is what the state machine gives each Task. Executions outlive deploys, so its keys can never change.
type Input struct {
	Campaign json.RawMessage `json:"campaign"`
	// Stage names the Task, and LeadsTo the answers that its Choice can take in this execution's graph.
	Stage        stage.Name   `json:"stage"`
	LeadsTo      []stage.Name `json:"leadsTo"`
	ExecutionARN string       `json:"executionArn"`
	StartTime    string       `json:"startTime"`
	RedriveCount int          `json:"redriveCount"`
}

// Run is one invocation of a step.
type Run struct {
	*lambdaenv.Env
	Doc       *campaign.Document
	StartedAt time.Time
	execution string
}

// Work is what a step does. What it has written into the document is kept even if it returns an error.
type Work func(context.Context, *Run) (stage.Result, error)

// Steps holds a function's work, by stage.
type Steps map[stage.Name]Work

func open(env *lambdaenv.Env, in Input) *Run {
	name := cloud.ExecutionName(in.ExecutionARN)
	d := campaign.Open(in.Campaign, campaign.Execution{Name: name, StartTime: in.StartTime, Successor: executions.Successor})
	return &Run{Env: env, Doc: d, StartedAt: env.Now(), execution: name}
}

// Logger returns a logger whose lines say which campaign they belong to.
func (r *Run) Logger() *slog.Logger {
	return r.Log.With("campaign", r.Doc.Name, "cluster", r.Doc.Cluster, "execution", r.execution)
}

// HasTime reports whether the step can take on one more node. One that has none asks to be run again at once.
func (r *Run) HasTime() bool { return r.Now().Sub(r.StartedAt) < timing.StepLimit/2 }

// Handle answers one call.
func (steps Steps) Handle(ctx context.Context, env *lambdaenv.Env, in Input) (*campaign.Document, error) {
	ctx, cancel := context.WithTimeout(ctx, timing.StepLimit)
	defer cancel()
	run := open(env, in)
	if in.Stage == stage.NeedsAttention {
		return run.attend(ctx, in)
	}
	d, current, work := run.Doc, stage.OfCampaign(in.Stage), steps[in.Stage]
	result := d.Enter(in.Stage, in.RedriveCount, run.StartedAt)
	switch {
	case work == nil:
		result = d.Stop(outdatedGraph("has a Task that this release does not know"))
	case result.IsZero():
		result = run.attempt(ctx, in.Stage, work)
	}
	d.Route(current, result, run.Now())
	if !slices.Contains(in.LeadsTo, d.Next) {
		// The Choice would take this answer for a yes.
		d.Route(current, d.Stop(outdatedGraph(fmt.Sprintf("has no way from %s to %s", in.Stage, d.Next))), run.Now())
	}
	level := slog.LevelInfo
	if d.Trouble != nil || d.Failure != nil {
		level = slog.LevelWarn
	}
	run.Logger().Log(ctx, level, d.Summary, "step", in.Stage, "next", d.Next, "waitSeconds", d.WaitSeconds)
	return d, nil
}

func (r *Run) attempt(ctx context.Context, step stage.Name, work Work) stage.Result {
	// A deploy may have taken a right away since the last step.
	result, err := stage.Result{}, r.Doc.Request.Refusal(r.Deployment.Settings)
	if err == nil {
		result, err = work(ctx, r)
	}
	if err != nil {
		return r.Doc.RecordError(step, cloud.Explain(err), r.Now())
	}
	r.Doc.RecordSuccess(step, result)
	return result
}

func outdatedGraph(lack string) *failure.Failure {
	return failure.New(failure.GraphOutdated, "this execution's graph "+lack, "let the deploy finish")
}
