// Package scene sets the stage for end-to-end tests and benchmarks. Each scene has its own account,
// stack, namespace and nodes, on a control plane that all share:
//
//	s := scene.New(t)
//	leaving, _ := s.Node("a"), s.Node("b")
//	s.Deployment("web", 3, scene.On(leaving))
//	s.Budget("web", 1)
//	s.ScaleIn(leaving)
//	s.Drain(leaving).Succeeds()
//
// Methods end the test when they fail, so call them from its goroutine. TestMain must call Run.
package scene

import (
	"context"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/cloudformation"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
)

// sceneLabel marks a scene's nodes, and pins its pods to them.
const sceneLabel = "sandbox/scene"

// Scene is one test's world.
type Scene struct {
	*sandbox.Sandbox
	// Namespace holds the scene's workloads. It is named as the stack is.
	Namespace string
	// Kube may do anything, and stays out of the audit log.
	Kube kubernetes.Interface
	// Patience bounds each wait. It ends before the product's own longer waits, so that no story passes by outlasting one.
	Patience time.Duration

	t       testing.TB
	ctx     context.Context
	setup   setup
	pods    *cluster.PodLog
	witness *sandbox.Witness
	// roles maps the ARN of each role to its logical ID.
	roles map[string]string
}

type setup struct {
	sandbox  sandbox.Options
	settings string
	// prefix keeps apart the names that scenes have outside their namespaces.
	namespace, prefix  string
	undeployed, serial bool
	quiet              bool
	cluster            *cluster.Options
}

// Option changes how a scene is set up.
type Option func(*setup)

// Settings is the text of drainer.yaml. Each distinct text costs a synthesis, so share them.
func Settings(yaml string) Option { return func(s *setup) { s.settings = yaml } }

// Undeployed leaves it to the test to call Deploy, once it has prepared the account.
func Undeployed() Option { return func(s *setup) { s.undeployed = true } }

// Serial runs the test before the parallel ones, with the machine to itself.
func Serial() Option { return func(s *setup) { s.serial = true } }

// Quiet keeps a failed test from printing all that happened in the scene.
func Quiet() Option { return func(s *setup) { s.quiet = true } }

// OwnCluster gives the scene a control plane that it may stall, restart or fill.
func OwnCluster(options cluster.Options) Option { return func(s *setup) { s.cluster = &options } }

// Presentable gives the scene a control plane of its own, and the names that a user would have: the
// default for the stack, shop for the namespace, and for each node the one that the test gives.
func Presentable() Option {
	return func(s *setup) {
		s.cluster, s.sandbox.Name, s.namespace, s.prefix = new(Checkout().Kubernetes()), sandbox.StackName, "shop", ""
	}
}

// Proxied has the stack reach the cluster through Scene.Proxy.
func Proxied() Option { return Tuned(func(o *sandbox.Options) { o.Proxy = true }) }

// PrivateRBAC allows RevokeVerb.
func PrivateRBAC() Option { return Tuned(func(o *sandbox.Options) { o.PrivateRBAC = true }) }

// Booting has groups launch replacements, whose Nodes are Ready after so long.
func Booting(d time.Duration) Option { return Tuned(func(o *sandbox.Options) { o.BootTime = d }) }

// Tuned changes the sandbox's options.
func Tuned(change func(*sandbox.Options)) Option { return func(s *setup) { change(&s.sandbox) } }

// New marks the test as parallel, and gives it a scene with the stack deployed and no nodes.
// Schedules fire only through Sweep. A test's second scene must be Serial. A test whose
// subtests have the scenes must call t.Parallel itself, or no other test runs beside them.
func New(t testing.TB, options ...Option) *Scene {
	t.Helper()
	s := &Scene{t: t, ctx: t.Context(), Patience: 3 * time.Minute, roles: map[string]string{}}
	s.setup.sandbox = sandbox.Options{Name: fmt.Sprintf("s%03d", suite.scenes.Add(1)), ClockOff: true, DeregistrationDelay: 5 * time.Second}
	s.setup.namespace, s.setup.prefix = s.setup.sandbox.Name, s.setup.sandbox.Name+"-"
	s.setup.sandbox.Lambda.AsyncRetryDelay = time.Second
	for _, option := range options {
		option(&s.setup)
	}
	if s.setup.sandbox.BootTime > 0 {
		s.Patience *= 2 // One wait may be for a whole roll, which is many drains in a row.
	}
	if !s.setup.undeployed || s.setup.settings != "" {
		synthesizeAhead(s.setup.settings)
	}
	if test, ok := t.(*testing.T); ok && !s.setup.serial {
		test.Parallel()
	}

	kube := s.controlPlane()
	var err error
	s.Sandbox, err = sandbox.New(s.ctx, Checkout(), kube, s.setup.sandbox)
	s.Check(err)
	s.Namespace, s.Kube = s.setup.namespace, kube.Client
	t.Cleanup(s.strike)

	_, err = s.Kube.CoreV1().Namespaces().Create(s.ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Namespace}}, create)
	s.Check(err)
	s.pods, err = kube.WatchPods(s.ctx, s.Namespace)
	s.Check(err)
	if !s.setup.undeployed {
		s.Deploy()
	}
	return s
}

func (s *Scene) controlPlane() *cluster.Cluster {
	s.t.Helper()
	if s.setup.cluster != nil {
		return s.StartCluster(*s.setup.cluster)
	}
	kube, err := sharedCluster()
	s.Check(err)
	return kube
}

// StartCluster starts another control plane, which ends with the test. ServeEKS or Serve gives it
// to the account.
func (s *Scene) StartCluster(options cluster.Options) *cluster.Cluster {
	s.t.Helper()
	kube, err := cluster.Start(s.ctx, options)
	s.Check(err)
	suite.ownClusters.Store(kube, true)
	s.t.Cleanup(func() { s.Check(kube.Close()) })
	return kube
}

// Template returns the stack as synthesized from the given settings.
func (s *Scene) Template(settings string) *cloudformation.Template {
	s.t.Helper()
	template, err := synthesized(settings)
	s.Check(err)
	return template
}

// Deploy deploys the stack of an Undeployed scene. Sandbox.Deploy takes any template, and returns
// its error.
func (s *Scene) Deploy() {
	s.t.Helper()
	s.Check(s.Sandbox.Deploy(s.ctx, s.Template(s.setup.settings), nil))
}

// Update deploys other settings over the stack.
func (s *Scene) Update(settings string) {
	s.t.Helper()
	s.Check(s.Stack.Update(s.ctx, s.Template(settings), nil))
}

// Destroy deletes the stack.
func (s *Scene) Destroy() {
	s.t.Helper()
	s.noteRoles()
	s.Check(s.Stack.Delete(s.ctx))
}

// Apply applies a Kubernetes manifest, given as a format and its arguments.
func (s *Scene) Apply(format string, args ...any) {
	s.t.Helper()
	s.Check(s.Cluster.Apply(s.ctx, fmt.Appendf(nil, format, args...)))
}

// Check ends the test if there is an error.
func (s *Scene) Check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Eventually waits until something holds.
func (s *Scene) Eventually(what string, holds func() bool) {
	s.t.Helper()
	deadline := time.Now().Add(s.Patience)
	for pause := 20 * time.Millisecond; !holds(); pause = min(2*pause, 250*time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited %s in vain until %s", s.Patience, what)
		}
		time.Sleep(pause)
	}
}

// named makes a name for something outside the namespace.
func (s *Scene) named(name string) string { return s.setup.prefix + name }
