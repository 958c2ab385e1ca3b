// Package sandbox runs the synthesized stack without AWS. It joins a stand-in account, the services
// that run a template, and a real Kubernetes control plane.
//
// Make a Sandbox with New, prepare its Account if need be, and Deploy a template into it.
package sandbox

import (
	"cmp"
	"context"
	"errors"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/binding"
	"github.com/nodedrainer/node-drainer/test/sandbox/cloudformation"
	"github.com/nodedrainer/node-drainer/test/sandbox/cluster"
	"github.com/nodedrainer/node-drainer/test/sandbox/eventbridge"
	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

// The names of what every sandbox starts with.
const (
	ClusterName = "sandbox"
	GroupName   = "workers"
	StackName   = "node-drainer"
)

// Options configure a Sandbox. The zero value behaves as AWS does.
type Options struct {
	// Name is the stack's, StackName by default. Sandboxes that share a cluster need different ones.
	Name string
	// DeregistrationDelay is how long targets drain in the balancers that AddNode and CreateTargetGroup make.
	DeregistrationDelay time.Duration
	// BootTime is how long after its launch a group's new instance has a Ready Node. With zero, groups
	// launch nothing.
	BootTime time.Duration
	// ClockOff keeps scheduled rules from firing by themselves.
	ClockOff bool
	// Proxy puts a cluster.Proxy between the stack and the cluster.
	Proxy bool
	// PrivateRBAC binds the stack to its own copy of the shipped roles, for RevokeVerb.
	PrivateRBAC bool

	// These tune the stand-ins. New fills in the fields that wire them together.
	Account       account.Options
	Lambda        lambda.Options
	StepFunctions stepfunctions.Options
}

// Sandbox is one account, with the EKS cluster ClusterName and its group GroupName.
type Sandbox struct {
	// BrokenImage keeps the instances that groups launch from joining their cluster.
	BrokenImage atomic.Bool

	// Cloud holds Account, Lambda, StepFunctions and Bus.
	cloudformation.Cloud
	Name    string
	Cluster *cluster.Cluster
	// Proxy is nil without Options.Proxy.
	Proxy *cluster.Proxy
	// Endpoint is the address of every AWS API.
	Endpoint string
	// Stack is set by Deploy.
	Stack *cloudformation.Stack

	options  Options
	checkout Checkout
	server   *httptest.Server
	lifetime context.Context
	cancel   context.CancelFunc
	// signIn pairs a token with its entry in the sign-in log, and the others make each balancer and group once.
	signIn, balancing, grouping sync.Mutex
	// controlled says that the load balancer controller runs.
	controlled atomic.Bool
	bindings   *binding.Controller

	mu       sync.Mutex
	stacks   []*cloudformation.Stack
	served   map[string]*cluster.Cluster
	signOuts []func()
	machines map[string]*machine
	// launchSpecs holds, by group, the last node that was added to it. The group's own launches are like that.
	launchSpecs map[string]NodeSpec
	failures    []error
}

// New returns a sandbox with nothing deployed. The cluster may be shared, and outlives it.
func New(ctx context.Context, checkout Checkout, kube *cluster.Cluster, options Options) (*Sandbox, error) {
	s := &Sandbox{
		Name: cmp.Or(options.Name, StackName), Cluster: kube, options: options, checkout: checkout,
		served: map[string]*cluster.Cluster{}, machines: map[string]*machine{}, launchSpecs: map[string]NodeSpec{},
	}
	s.lifetime, s.cancel = context.WithCancel(context.Background())
	s.startCloud()
	s.bindings = binding.New(s.lifetime, kube, s.Account)
	if err := s.furnish(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Sandbox) startCloud() {
	// The stand-ins' own events are well formed, which is all that Put checks.
	emit := func(event []byte) { _ = s.Bus.Put(event) }

	accountOptions := s.options.Account
	accountOptions.OnEvent, accountOptions.OnInstanceState = emit, s.followInstance
	accountOptions.DeregistrationDelay = s.options.DeregistrationDelay
	accountOptions.LaunchesReplacements = s.options.BootTime > 0
	s.Account = account.New(accountOptions)
	s.server = httptest.NewServer(s.Account)
	s.Endpoint = s.server.URL

	lambdaOptions := s.options.Lambda
	lambdaOptions.Account, lambdaOptions.Region, lambdaOptions.Endpoint = s.Account, account.Region, s.Endpoint
	lambdaOptions.Credentials = func(roleARN string) (lambda.Credentials, error) {
		credentials, err := s.Account.Credentials(roleARN)
		return lambda.Credentials(credentials), err
	}
	lambdaOptions.Log = func(group, stream, line string) { s.Account.AppendLog(group, stream, line) }
	lambdaOptions.DeadLetter = func(queueARN, body string, attributes map[string]string) {
		_ = s.Account.Enqueue(queueARN, body, attributes) // As on AWS, a letter to no queue is lost.
	}
	s.Lambda = lambda.New(lambdaOptions)
	s.Account.Mount("lambda", s.Lambda)

	statesOptions := s.options.StepFunctions
	statesOptions.Account, statesOptions.Lambda, statesOptions.Emit = s.Account, s.Lambda, emit
	statesOptions.Node, statesOptions.PackageDir = s.checkout.Tool("node"), s.checkout.Path("test")
	s.StepFunctions = stepfunctions.New(statesOptions)
	s.Account.Mount("states", s.StepFunctions)

	s.Bus = eventbridge.New(eventbridge.Options{
		Lambda: s.Lambda, StateMachines: s.StepFunctions, Account: s.Account, ClockOff: s.options.ClockOff,
		DeadLetter: func(queueARN, _, body string, attributes map[string]string) {
			lambdaOptions.DeadLetter(queueARN, body, attributes)
		},
	})
	s.Account.Mount("events", s.Bus)

	s.BinDir = s.checkout.Path("bin", "functions")
}

func (s *Sandbox) furnish(ctx context.Context) (err error) {
	eks := account.Cluster{Name: ClusterName}
	if s.options.Proxy {
		if s.Proxy, err = s.Cluster.NewProxy(); err != nil {
			return err
		}
		eks.Endpoint = s.Proxy.URL
	}
	if err := s.ServeEKS(ctx, eks, s.Cluster); err != nil {
		return err
	}
	return s.Account.PutGroup(account.Group{Name: GroupName, Tags: ClusterTags(ClusterName)})
}

// ClusterTags mark a group, an instance or a balancer as a cluster's.
func ClusterTags(clusterName string) map[string]string {
	return map[string]string{"kubernetes.io/cluster/" + clusterName: "owned"}
}

// Deploy creates the sandbox's stack. Change it with Stack.Update, and destroy it with Stack.Delete.
func (s *Sandbox) Deploy(ctx context.Context, template *cloudformation.Template, parameters map[string]string) (err error) {
	s.Stack, err = s.DeployAs(ctx, s.Name, template, parameters)
	return err
}

// DeployAs creates another stack in the same account.
func (s *Sandbox) DeployAs(ctx context.Context, name string, template *cloudformation.Template, parameters map[string]string) (*cloudformation.Stack, error) {
	stack, err := cloudformation.Create(ctx, s.Cloud, name, template, parameters)
	if stack != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stacks = append(s.stacks, stack)
	}
	return stack, err
}

// Stacks returns every stack of the account.
func (s *Sandbox) Stacks() []*cloudformation.Stack {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.stacks)
}

// StateMachineARN names the state machine that drains.
func (s *Sandbox) StateMachineARN() string { return s.Stack.Outputs()["StateMachineArn"] }

// CampaignMachineARN names the state machine of campaigns.
func (s *Sandbox) CampaignMachineARN() string { return s.Stack.Outputs()["CampaignStateMachineArn"] }

// Send puts a raw event on the bus.
func (s *Sandbox) Send(event []byte) error {
	s.Account.Observe(event)
	return s.Bus.Put(event)
}

// PassMinute fires the rules that run each minute, and returns when their targets are done.
func (s *Sandbox) PassMinute(ctx context.Context) error {
	for _, rule := range s.Bus.Rules() {
		if rule.Schedule != "rate(1 minute)" {
			continue
		}
		if err := s.Bus.FireSchedules(ctx, rule.Name); err != nil {
			return err
		}
	}
	return nil
}

// Close stops everything but the cluster, without destroying the stack. It reports what went wrong
// in the background.
func (s *Sandbox) Close() error {
	s.cancel()
	s.Bus.Close()
	s.StepFunctions.Close()
	s.Lambda.Close()
	s.Account.Close()
	s.server.Close()
	if s.Proxy != nil {
		s.Proxy.Close()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, signOut := range s.signOuts {
		signOut()
	}
	return errors.Join(append(s.failures, s.bindings.Close())...)
}
