// Package campaign takes every step of a campaign but those that run a document, reboot or terminate. A schedule and
// the end of an execution also call it, to take off what a campaign that has failed or was stopped has left.
package campaign

import (
	"context"

	"github.com/nodedrainer/node-drainer/internal/campaignplan"
	"github.com/nodedrainer/node-drainer/internal/campaignstep"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

// call is a Task's parameters, or else a reason to tidy.
type call struct {
	campaignstep.Input
	tidying
}

// Serve answers invocations until the process ends.
func Serve() {
	env := lambdaenv.Init()
	clusters := signin.New(env.Deployment, env.AWS)
	steps := stepsIn(clusters)
	lambdaenv.Serve(env, func(ctx context.Context, in call) (any, error) {
		if in.Stage == "" {
			return nil, tidy(ctx, env, clusters, in.tidying)
		}
		return steps.Handle(ctx, env, in.Input)
	})
}

// run is one step, with its way into the campaign's cluster.
type run struct {
	*campaignstep.Run
	clusters *signin.Clusters
	// kube is nil until signIn is called.
	kube *kube.Client
}

func stepsIn(clusters *signin.Clusters) campaignstep.Steps {
	steps := campaignstep.Steps{}
	for name, work := range map[stage.Name]func(*run, context.Context) (stage.Result, error){
		stage.Plan: (*run).plan, stage.Gate: (*run).gate, stage.StartBatch: (*run).startBatch, stage.CheckBatch: (*run).checkBatch,
		stage.DeleteNodes: (*run).deleteNodes, stage.CheckRefresh: (*run).checkRefresh, stage.CheckWorkloads: (*run).checkWorkloads,
		stage.Soak: (*run).soak, stage.Complete: (*run).complete,
	} {
		steps[name] = func(ctx context.Context, step *campaignstep.Run) (stage.Result, error) {
			result, err := work(&run{Run: step, clusters: clusters}, ctx)
			clusters.ForgetIfAtFault(step.Doc.Cluster, err)
			return result, err
		}
	}
	return steps
}

func (r *run) signIn(ctx context.Context) (err error) {
	r.kube, err = r.clusters.Open(ctx, r.Doc.Cluster)
	return err
}

func (r *run) reader() campaignplan.Reader {
	return campaignplan.Reader{Deployment: r.Deployment, AWS: r.AWS, Kube: r.kube, Cluster: r.Doc.Cluster}
}

// settings are those under the batch's policy.
func (r *run) settings() config.Settings { return r.Deployment.Under(r.Doc.Batch.Policy) }
