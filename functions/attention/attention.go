// Package attention ends a drain that needs a person, by throwing its cause. When the
// execution is redriven it passes instead, which a Fail state could never do.
//
// Every graph catches into this function, so it also hands over the drains of a graph that today's functions cannot
// run. Its name, and the keys drain and executionArn of its input, can therefore never change.
package attention

import (
	"context"
	"encoding/json"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/step"
	"github.com/nodedrainer/node-drainer/internal/timing"
)

// Serve answers invocations until the process ends.
func Serve() {
	env := lambdaenv.Init()
	lambdaenv.Serve(env, func(ctx context.Context, input step.Input) (*drain.Document, error) {
		return attend(ctx, env, input)
	})
}

func attend(ctx context.Context, env *lambdaenv.Env, input step.Input) (*drain.Document, error) {
	ctx, cancel := context.WithTimeout(ctx, timing.StepLimit)
	defer cancel()
	run := open(env, input)
	d := run.Doc
	// A Task that is run again may be given its old parameters, so ask for the count as well.
	execution, err := run.AWS.Execution(ctx, input.ExecutionARN)
	if err != nil {
		run.Logger().Warn("cannot read the execution", "error", err)
	}
	redrives := max(input.RedriveCount, execution.Redrives)
	redriven := redrives > d.Redrives && (d.Request.InstanceID != "" || d.Request.Node != "" || d.Outcome != "")
	if redriven && hasSuccessor(ctx, run) {
		return nil, yield(ctx, run)
	}
	if redriven {
		d.WasReported() // A successor is never redriven itself.
	}
	// A graph that does not send this Task its edge sends no step its edges either.
	outdated := d.Caught != nil && d.Caught.Error == string(failure.GraphOutdated) || redriven && len(input.LeadsTo) == 0
	lost := lostFunction(d.Caught)
	if d.Hook.Held && (outdated || !redriven) && !stillHeld(ctx, env.AWS, cloud.ActionOf(d.Request)) {
		d.Hook.Lose()
	}
	var unfinished error
	if (outdated || lost != "") && (redriven || executions.HandOvers(input.ExecutionARN) < mostHandOvers) {
		switch started, err := startSuccessor(ctx, run, lost); {
		case started:
			return nil, yield(ctx, run)
		case err != nil && outdated:
			unfinished = cloud.Explain(err)
		case err != nil:
			run.Logger().Warn("cannot hand the drain over", "error", cloud.Explain(err))
		}
	}
	passes := redriven
	if redriven {
		d.Redrive(redrives, run.Now())
	}
	if unfinished != nil {
		// A failure would cancel a roll, and have the sweep release the instance of a final drain, so a slow deploy is waited out.
		passes = d.RetryHandOver(unfinished, run.Now())
	}
	if passes {
		run.Logger().Info(d.Summary)
		return d, nil
	}
	cause := d.Cause(run.Settings.Drain.HoldFor.Std(), run.Now())
	run.Logger().Error(cause, "error", d.Problem().Name)
	return nil, lambdaenv.Throw(d.Problem().Name, cause)
}

// open believes the stored document of a graph that sends no start time. Such documents do not name their
// execution, so a step would keep only the request, and the counts and the hook would be lost.
func open(env *lambdaenv.Env, input step.Input) *step.Run {
	run := step.Open(env, input)
	run.AWS = env.AWS.WithAttempts(8)
	var stored drain.Document
	if input.StartTime == "" && run.Doc.Failure == nil && json.Unmarshal(input.Drain, &stored) == nil && stored.Version > 0 {
		run.Doc = &stored
	}
	return run
}

// hasSuccessor reports whether the drain was handed over already. In doubt it was not: two drains of a node do no harm.
func hasSuccessor(ctx context.Context, run *step.Run) bool {
	successor, _ := run.AWS.Execution(ctx, executions.Successor(run.ExecutionARN))
	return successor.Status != ""
}

// stillHeld heartbeats. In doubt the hook counts as held, because the sweep goes on trying it.
func stillHeld(ctx context.Context, aws *cloud.Account, action cloud.Action) bool {
	if held, err := aws.Heartbeat(ctx, action); held || err != nil && !cloud.Denied(err) {
		return true
	}
	waits, err := aws.Waits(ctx, action.InstanceID)
	return waits || err != nil
}
