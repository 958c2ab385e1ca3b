package campaign

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/kube"
	"github.com/nodedrainer/node-drainer/internal/lambdaenv"
	"github.com/nodedrainer/node-drainer/internal/marks"
	"github.com/nodedrainer/node-drainer/internal/signin"
	"github.com/nodedrainer/node-drainer/internal/stage"
)

const (
	patchesAtOnce = 8
	// tidyFor is how long after a campaign's failure the schedule looks for what it has left. A cluster may be out of reach for days.
	tidyFor = 14 * 24 * time.Hour
)

// tidying is the schedule's event, that of an execution's end, or a call by drainctl or the setup function.
type tidying struct {
	Detail struct{ Status, Error string }
	// Tidy says that a campaign has just been stopped, and Uninstall that all must be, because the stack is being deleted.
	Tidy, Uninstall bool
}

// complete is the stage Complete. It looks at everything, since a step that died may have left a mark which the document does not know.
func (r *run) complete(ctx context.Context) (stage.Result, error) {
	own := func(stack, name string) (bool, error) { return stack == r.Deployment.Name && name == r.Doc.Name, nil }
	err := r.signIn(ctx)
	if err == nil {
		err = errors.Join(releaseGroups(ctx, r.Env, own), unclaimNodes(ctx, r.kube, own))
	}
	return stage.GoOn(r.Doc.Result(r.Now())), err
}

func tidy(ctx context.Context, env *lambdaenv.Env, clusters *signin.Clusters, why tidying) error {
	if why.Detail.Error == string(failure.HandedOver) {
		return nil
	}
	recent, err := executions.Campaigns(ctx, env.AWS, env.Deployment, "", env.Now().Add(-tidyFor), env.Now())
	if err != nil {
		return err
	}
	for _, c := range recent {
		if why.Uninstall && c.Running() {
			err = errors.Join(err, env.AWS.Stop(ctx, c.ARN, "The stack is being deleted, or changed to observe mode."))
		}
	}
	due := why.Tidy || why.Detail.Status != "" || slices.ContainsFunc(recent, func(c executions.Drain) bool {
		return c.Failed() || why.Uninstall && c.Status != cloud.Succeeded
	})
	if !due || env.Deployment.Observes() {
		return err
	}
	var mu sync.Mutex
	running := map[string]bool{}
	ended := func(stack, name string) (bool, error) {
		mu.Lock()
		defer mu.Unlock()
		if _, asked := running[name]; !asked && stack == env.Deployment.Name {
			is, err := isRunning(ctx, env, stack, name)
			if err != nil {
				return false, err
			}
			running[name] = is && !why.Uninstall
		}
		// A mark that was garbled is nobody's.
		return name == "" || stack == env.Deployment.Name && !running[name], nil
	}
	return errors.Join(err, releaseGroups(ctx, env, ended), clusters.Each(ctx, func(_ string, client *kube.Client) error {
		return unclaimNodes(ctx, client, ended)
	}))
}

// goes says whether the marks of a stack's campaign are to be taken off.
type goes func(stack, name string) (bool, error)

func releaseGroups(ctx context.Context, env *lambdaenv.Env, test goes) error {
	groups, err := env.AWS.BareGroups(ctx)
	for _, group := range groups {
		if hold := marks.HoldIn(group.Tags); hold.Campaign != "" {
			goes, failed := test(hold.Stack, hold.Campaign)
			if goes {
				failed = env.AWS.Release(ctx, group.Name, hold, env.Now())
			}
			err = errors.Join(err, failed)
		}
	}
	return err
}

func unclaimNodes(ctx context.Context, client *kube.Client, test goes) error {
	var patches errgroup.Group
	patches.SetLimit(patchesAtOnce)
	err := client.EachNode(ctx, "", func(node *kube.Node) bool {
		if claim := node.CampaignClaim(); node.HasCampaignMarks() {
			patches.Go(func() error {
				if goes, err := test(claim.Stack, claim.Campaign); !goes {
					return err
				}
				return client.Unclaim(ctx, node, claim)
			})
		}
		return true
	})
	return errors.Join(err, patches.Wait())
}
