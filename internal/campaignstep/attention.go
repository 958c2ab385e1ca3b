package campaignstep

import (
	"context"
	"time"

	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
)

// deployTime is how long the definition may follow the functions in a deploy. A successor that meets an outdated graph
// within that has the same one, so another would fare no better.
const deployTime = 10 * time.Minute

// attend is NeedsAttention. It throws the campaign's cause, passes when that is redriven, and starts a successor
// where this execution cannot go on.
func (r *Run) attend(ctx context.Context, in Input) (*campaign.Document, error) {
	d, aws := r.Doc, r.AWS.WithAttempts(8)
	// A Task that is run again may be given its old parameters, so ask for the count as well.
	own, err := aws.Execution(ctx, in.ExecutionARN)
	if err != nil {
		r.Logger().Warn("cannot read the execution", "error", cloud.Explain(err))
	}
	redrives, problem := max(in.RedriveCount, own.Redrives), d.Problem().Name
	redriven := redrives > d.Redrives && problem != failure.BadInput
	outdated := problem == failure.GraphOutdated && (redriven || d.Continues == "" || r.Now().Sub(d.EnteredAt) > deployTime)
	if redriven && !outdated && (d.Failure != nil || d.Caught != nil) {
		d.Redrive(redrives, r.Now())
	}
	switch full := d.HistoryIsFull() && d.Failure == nil; {
	case own.Status == cloud.Aborted:
		return nil, lambdaenv.Throw(failure.StepFailed, "the campaign was stopped")
	case outdated || full:
		return nil, r.handOver(ctx, aws, in.ExecutionARN)
	case redriven:
		r.Logger().Info(d.Summary)
		return d, nil
	}
	r.Logger().Error(d.Cause(), "error", problem)
	return nil, lambdaenv.Throw(problem, d.Cause())
}

// handOver can run twice, since only one name may follow this execution's. The error that it returns is heard only if the stop
// has failed, and then ends the execution all the same.
func (r *Run) handOver(ctx context.Context, aws *cloud.Account, arn string) error {
	successor := executions.Successor(r.execution)
	if err := aws.Start(ctx, config.CampaignName(r.Deployment.StateMachineARN), successor, r.Doc.Successor(r.execution)); err != nil {
		r.Doc.Stop(failure.Of(cloud.Explain(err)))
		return lambdaenv.Throw(r.Doc.Failure.Name, r.Doc.Cause())
	}
	cause := "the campaign goes on in the execution " + successor
	r.Logger().Info(cause)
	if err := aws.StopWith(ctx, arn, failure.HandedOver, cause); err != nil {
		r.Logger().Warn("cannot stop the execution", "error", cloud.Explain(err))
	}
	return lambdaenv.Throw(failure.HandedOver, cause)
}
