package soak

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
	"github.com/nodedrainer/node-drainer/test/scene"
)

const (
	// sweepPeriod is shorter than the schedule's minute: a lost event costs the soak less time, and
	// more sweeps meet a drain under way.
	sweepPeriod = 10 * time.Second
	// quietFor is how long nothing must have run before a drain counts as over.
	quietFor = 2 * time.Second
)

// run is one drain under faults.
type run struct {
	scenario
	*scene.Scene
	ctx   context.Context
	storm *storm

	leaving, bystander scene.Node
	// stranger is an instance of another cluster.
	stranger account.Instance
	// functionOf maps a role's ARN to its function.
	functionOf map[string]string
	// direct reaches the API server past the proxy, and has no credentials of its own.
	direct         *http.Client
	dispatchKilled atomic.Bool

	mu           sync.Mutex
	seen         records
	lastEventDue time.Time
	othersTaints []string
	secrets      map[string]bool
	// released closes when the cluster has been read for the release of the instance.
	released chan struct{}
}

// play sets off the drain and its faults, and returns when all is over or patience is.
func (r *run) play() records {
	r.storm = newStorm(r.scenario)
	r.Lambda.SetFault(r.faultInvocation)
	r.Account.SetFaults(r.faultCall)
	r.Bus.SetFault(r.faultEvent)
	r.Proxy.SetHook(r.faultRequest)
	lowestBudgeted := r.LowestReady(budgetedApp)

	sweeping, stopSweeps := context.WithCancel(r.ctx)
	defer stopSweeps()
	go r.sweep(sweeping)
	var meanwhile errgroup.Group
	if r.Restart {
		meanwhile.Go(r.shakeAPIServer)
	}
	if r.Blocked && !r.noticeArrives() {
		meanwhile.Go(r.unblock)
	}

	r.trigger()
	if r.Spot {
		r.reclaim()
	}
	r.await(r.hookEnded)
	r.Check(meanwhile.Wait())
	if r.Budgeted > 0 {
		r.noteBudget(budgetedApp, r.Budgeted-1, lowestBudgeted())
	}
	return r.collect()
}

func (r *run) trigger() {
	var triggers []func()
	if r.scenario.ScaleIn {
		triggers = append(triggers, func() { r.Check(r.Account.ScaleIn(r.leaving.InstanceID)) })
	}
	if r.Spot {
		triggers = append(triggers, func() {
			deadline, err := r.Account.InterruptSpot(r.leaving.InstanceID, account.Interruption{})
			r.Check(err)
			r.seen.SpotDeadline = deadline
		})
	}
	if r.SpotFirst {
		slices.Reverse(triggers)
	}
	for i, trigger := range triggers {
		time.Sleep(time.Duration(i) * r.Gap)
		trigger()
	}
	_, err := r.Account.InterruptSpot(r.stranger.ID, account.Interruption{})
	r.Check(err)
}

// reclaim takes a spot instance as soon as the stack has nothing more to do for it, to save the
// rest of the notice. What follows, state changes and a hook for a dead instance, meets faults too.
func (r *run) reclaim() {
	r.await(func() bool {
		noticeTaken := slices.ContainsFunc(r.Executions(r.leaving), func(e stepfunctions.Execution) bool { return strings.Contains(e.Name, spotExecution) })
		return !r.Account.Instance(r.leaving.InstanceID).WentDown.IsZero() ||
			(noticeTaken || !r.noticeArrives()) && (!r.scenario.ScaleIn || r.hookEnded())
	})
	r.witnessNode()
	if r.Account.Instance(r.leaving.InstanceID).WentDown.IsZero() {
		r.Check(r.Account.Terminate(r.leaving.InstanceID))
	}
}

func (r *run) hookEnded() bool {
	return slices.ContainsFunc(r.Account.LifecycleActions(r.leaving.InstanceID), func(action account.LifecycleAction) bool {
		return action.Hook == r.Name && action.Ending != ""
	})
}

// await returns when done holds or an execution has failed, and nothing is running or on its way.
// It also returns when patience runs out, and leaves it to the checks to say what was left undone.
func (r *run) await(done func() bool) {
	busyAt := time.Now()
	for giveUp := busyAt.Add(r.Patience); time.Since(busyAt) < quietFor && time.Now().Before(giveUp); time.Sleep(500 * time.Millisecond) {
		statuses := map[string]bool{}
		for _, e := range r.StepFunctions.Executions() {
			statuses[e.Status] = true
		}
		r.mu.Lock()
		eventDue := time.Now().Before(r.lastEventDue)
		r.mu.Unlock()
		if eventDue || statuses[stepfunctions.Running] || !statuses[stepfunctions.Failed] && !done() {
			busyAt = time.Now()
		}
	}
}

func (r *run) sweep(ctx context.Context) {
	for pause := r.FirstSweep; ; pause = sweepPeriod {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
			_ = r.Bus.FireSchedules(ctx) // It fails only when the context ends.
		}
	}
}

// unblock plays the owner of the budget that has no room.
func (r *run) unblock() error {
	time.Sleep(r.BlockedFor)
	r.noteBudget(blockedApp, 1, 1-len(slices.DeleteFunc(r.Pods(blockedApp), neverStopped)))
	return r.insist(func(ctx context.Context) error {
		return ignoreNotFound(r.Kube.PolicyV1().PodDisruptionBudgets(r.Namespace).Delete(ctx, blockedApp, metav1.DeleteOptions{}))
	})
}

// insist repeats a request of the harness's own until the API server is back.
func (r *run) insist(request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(r.ctx, r.Patience)
	defer cancel()
	for {
		if err := request(ctx); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}
