package soak

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/client-go/rest"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/cloudformation"
	"github.com/nodedrainer/node-drainer/test/scene"
)

// The groups besides sandbox.GroupName, and their balancers.
const (
	controlledGroup  = "controlled"
	classicGroup     = "classic"
	twiceHookedGroup = "twice-hooked"

	targetGroup     = "web"
	classicBalancer = "legacy"
	deregistration  = 4 * time.Second
)

var balancerOf = map[string]string{controlledGroup: targetGroup, classicGroup: classicBalancer}

// What belongs to others. othersMark is the key of a label, an annotation and a taint.
const (
	othersHook     = "others-hook"
	othersGroup    = "others-workers"
	othersBalancer = "others-balancer"
	othersMark     = "example.com/others"
)

// A Node's labels name its group, say whether the DaemonSet runs on it, and whose pods it takes.
const (
	groupLabel  = "soak/group"
	daemonLabel = "soak/daemon"
	homeLabel   = "soak/home"
	// anyone is the home label of the Nodes that stay, and take the replacements of all drains.
	anyone = "anyone"
)

const (
	daemonApp     = "agent"
	sharedBudgets = 3
	// wavePeriod gathers triggers into bursts, as a refresh does, so that drains meet at the slots.
	wavePeriod = 6 * time.Second
	// patience is long because an eviction that is cut off after it has spent a budget leaves that spent for two minutes,
	// and a pod that keeps being put back in rotation stays there for up to three.
	patience = 9 * time.Minute
)

// plan is what a soak is to do.
type plan struct {
	Scenarios []scenario
	AtOnce    int
	// Calm leaves out what hits all drains at once: outages, faults in shared requests, and updates.
	Calm bool
	// Brief makes Lambda retry an event after seconds, where AWS takes a minute.
	Brief bool
	// Campaigns gives the stack their rights, and has groups replace their instances.
	Campaigns bool
	// WithoutVerify deploys blindverify in place of the verify function.
	WithoutVerify bool
}

// slots is drain.maxConcurrent: few enough that drains queue.
func (p plan) slots() int { return max(min(p.AtOnce, len(p.Scenarios))/5, 4) }

// settings are the stack's usual ones, and those that an update brings for a while. A search by tag
// takes more calls to ELB than a thousand drains can afford.
func (p plan) settings() (usual, updated string) {
	short := fmt.Sprintf("keepServing: %s, timeout: %s", shortKeepServing, shortTimeout)
	policies := fmt.Sprintf("[{match: {group: %s-*}, drain: {%s}}, {match: {group: %s-*}, drain: {%[2]s, onTimeout: force}}]",
		failing, short, forcing)
	if p.Campaigns {
		const format = "{campaigns: {allow: [reboot, run, terminate]}, drain: {maxConcurrent: %d}, hooks: {heartbeatTimeout: %s}}"
		return fmt.Sprintf(format, p.AtOnce, "30m"), fmt.Sprintf(format, p.AtOnce, "20m")
	}
	const format = "{drain: {maxConcurrent: %d}, loadBalancers: {search: %t, albLag: %[5]s, nlbLag: %[6]s}, hooks: {heartbeatTimeout: %[3]s}, policies: %[4]s}"
	return fmt.Sprintf(format, p.slots(), false, "30m", policies, albLag, nlbLag), fmt.Sprintf(format, p.slots(), true, "20m", policies, albLag, nlbLag)
}

// world is the one account, stack and cluster that all drains share.
type world struct {
	plan
	*scene.Scene
	ctx            context.Context
	t              *testing.T
	usual, updated *cloudformation.Template
	// functionOf maps a role's ARN to its function.
	functionOf map[string]string
	// direct reaches the API server past the proxy, and has no credentials of its own.
	direct *http.Client
	// storm decides on the requests that name no drain.
	storm     *storm
	tally     tally
	witness   *sandbox.Witness
	sightings sightings

	mu         sync.Mutex
	bySeed     map[uint64]*run
	byInstance map[string]*run
	// byPod holds the pods whose name does not say whose they are.
	byPod     map[string]*run
	running   map[string]bool
	spells    map[fault]time.Time
	killedAt  map[string]time.Time
	restarted []time.Time
	secrets   map[string]bool
}

// newWorld builds the world, with no drain and no fault yet.
func newWorld(t *testing.T, p plan) *world {
	own := scene.Checkout().Kubernetes()
	own.NodeGrace = 3 * time.Minute // The faults are the API server's: no node is to turn unreachable.
	usual, updated := p.settings()
	s := scene.New(t, scene.OwnCluster(own), scene.Proxied(), scene.Undeployed(), scene.Quiet(), scene.Settings(usual), scene.Tuned(func(o *sandbox.Options) {
		o.StepFunctions.StaleRedriveCount = true
		if p.Campaigns {
			o.BootTime, o.Account.RebootTime = 3*time.Second, 6*time.Second
		}
		if o.Lambda.AsyncRetryDelay = time.Minute; p.Brief {
			o.Lambda.AsyncRetryDelay = 5 * time.Second
		}
	}))
	s.Patience = patience
	w := &world{
		plan: p, Scene: s, ctx: t.Context(), t: t, storm: newStorm(p.Scenarios[0].Seed, sharedRate, 0),
		functionOf: map[string]string{}, bySeed: map[uint64]*run{}, byInstance: map[string]*run{}, byPod: map[string]*run{},
		running: map[string]bool{}, spells: map[fault]time.Time{}, killedAt: map[string]time.Time{}, secrets: map[string]bool{},
	}
	if w.usual = w.Template(usual); p.Calm {
		w.storm.rate = 0
	} else {
		w.updated = w.Template(updated)
	}
	if p.WithoutVerify {
		w.BinDir = withoutVerify(t, w.BinDir)
	}
	w.furnishAccount()
	w.Deploy()
	for _, function := range w.Lambda.Functions() {
		w.functionOf[function.Role] = function.Name
	}
	w.furnishCluster()
	var err error
	w.direct, err = rest.HTTPClientFor(w.Cluster.Config(""))
	w.Check(err)
	return w
}

func (w *world) furnishAccount() {
	ours, others := sandbox.ClusterTags(sandbox.ClusterName), sandbox.ClusterTags("others")
	w.Account.PutTargetGroup(account.TargetGroup{Name: targetGroup, DeregistrationDelay: deregistration, Tags: map[string]string{
		sandbox.ControllerTag: sandbox.ClusterName, sandbox.NodeSelectorTag: groupLabel + "=" + controlledGroup,
	}})
	w.Account.PutClassicBalancer(account.ClassicBalancer{Name: classicBalancer, DrainingTimeout: deregistration, Tags: ours})
	w.Account.PutTargetGroup(account.TargetGroup{Name: othersBalancer, Tags: others})
	for _, group := range []account.Group{
		{Name: controlledGroup, Tags: ours, TargetGroups: []string{targetGroup}},
		{Name: classicGroup, Tags: ours, ClassicBalancers: []string{classicBalancer}},
		{Name: twiceHookedGroup, Tags: ours},
		{Name: othersGroup, Tags: others},
	} {
		w.Check(w.Account.PutGroup(group))
	}
	w.Check(w.Account.PutHook(twiceHookedGroup, account.Hook{Name: othersHook}))
}

func (w *world) furnishCluster() {
	w.RunBalancerController()
	w.GrantReplaceFirst()
	w.watch()
	for _, group := range []string{controlledGroup, classicGroup} {
		w.Node("stays-"+group, scene.InGroup(group), scene.NodeLabel(groupLabel, group), scene.NodeLabel(homeLabel, anyone))
	}
	w.Apply(`apiVersion: apps/v1
kind: DaemonSet
metadata: {name: %[1]s, namespace: %[2]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {nodeSelector: {%[3]s: "true"}, containers: [{name: app, image: app}]}`, daemonApp, w.Namespace, daemonLabel)
	const budget = `apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: %[1]s, namespace: %[2]s}
spec: {%[3]s, selector: {matchLabels: {budget: %[1]s}}}`
	for i := range sharedBudgets {
		w.Apply(budget, sharedBudget(i), w.Namespace, "maxUnavailable: 1")
	}
	// An operator that moves its pods itself keeps their budget without room.
	w.Apply(budget, movedPod, w.Namespace, "minAvailable: 1000")
	w.serveWebhooks()
}

func sharedBudget(i int) string { return fmt.Sprint("shared-", i) }

func (w *world) startFaults() (stop func()) {
	w.Lambda.SetFault(w.faultInvocation)
	w.Account.SetFaults(w.faultCall)
	w.Bus.SetFault(w.faultEvent)
	w.Proxy.SetHook(w.faultRequest)
	return w.startBackground()
}

// soak runs every drain, and returns what was seen once all is over.
func (w *world) soak() evidence {
	began, stop := time.Now(), w.startFaults()

	var drains sync.WaitGroup
	room := semaphore.NewWeighted(int64(w.AtOnce))
	for left := w.Scenarios; len(left) > 0; {
		together := left[:max(left[0].Batch.Size, 1)]
		left = left[len(together):]
		weight := int64(min(len(together), w.AtOnce))
		w.Check(room.Acquire(w.ctx, weight))
		drains.Go(func() {
			defer room.Release(weight)
			if err := w.play(together, began); err != nil {
				w.t.Errorf("seed %d could not be played: %v", together[0].Seed, err)
			}
		})
	}
	drains.Wait()
	stop()
	// A late event may have started an execution for an instance that is long gone.
	w.waitUntil(func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return len(w.running) == 0
	})
	return w.collect(time.Since(began))
}

func (w *world) play(together []scenario, firstWave time.Time) error {
	if together[0].Batch.Size > 0 {
		return newBatch(w, together).play(firstWave)
	}
	return newRun(w, together[0]).play(firstWave)
}

// waitUntil reports false if patience ran out first.
func (w *world) waitUntil(holds func() bool) bool {
	for giveUp := time.Now().Add(w.Patience); !holds(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(giveUp) {
			return false
		}
	}
	return true
}

// insist repeats a request of the harness's own until the API server is back.
func (w *world) insist(request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(w.ctx, w.Patience)
	defer cancel()
	for {
		if err := request(ctx); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(200 * time.Millisecond)
	}
}

var (
	drainName  = regexp.MustCompile(`drain(\d+)`)
	batchName  = regexp.MustCompile(`batch(\d+)`)
	instanceID = regexp.MustCompile(`\bi-[0-9a-f]{17}`)
)

// runNamed returns the drain that a Kubernetes name or path is about, or nil.
func (w *world) runNamed(text string) *run {
	w.mu.Lock()
	defer w.mu.Unlock()
	match := drainName.FindStringSubmatch(text)
	if match == nil {
		return w.byPod[text]
	}
	seed, _ := strconv.ParseUint(match[1], 10, 64)
	return w.bySeed[seed]
}

// runOf returns the drain of the first instance that a text names, or nil.
func (w *world) runOf(text string) *run {
	id := instanceID.FindString(text)
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.byInstance[id]
}

// runOfCall returns the drain whose instance or target group a call to AWS names, or nil.
func (w *world) runOfCall(call account.Call) *run {
	// A notification's text may name the replacement first, so its attributes count for more.
	for _, value := range call.Params {
		if r := w.runOf(value); r != nil && instanceID.FindString(value) == value {
			return r
		}
	}
	return cmp.Or(w.runOf(fmt.Sprint(call.Params)), w.runNamed(call.Params["TargetGroupArn"]))
}
