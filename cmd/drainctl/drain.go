package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/campaign"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/forecast"
	"github.com/nodedrainer/node-drainer/internal/ownership"
	"github.com/nodedrainer/node-drainer/internal/timing"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

type drainOptions struct {
	campaignOptions
	terminate bool
	timeout   durationFlag
}

// dryRunFlag also takes kubectl's values. A plan always reads the server, and never writes to it.
type dryRunFlag bool

func (f *dryRunFlag) Type() string   { return "bool" }
func (f *dryRunFlag) String() string { return strconv.FormatBool(bool(*f)) }

func (f *dryRunFlag) Set(text string) error {
	if !slices.Contains([]string{"true", "client", "server", "false", "none"}, text) {
		return errors.New("choose client, server or none, or give no value")
	}
	*f = text != "false" && text != "none"
	return nil
}

func (o drainOptions) scenario() forecast.Scenario {
	scenario := scenarioOf(!o.terminate, o.terminate && !o.Decrement)
	scenario.Force = o.Force && !o.terminate
	return scenario
}

func (c *cli) drainCommand() *cobra.Command {
	o := drainOptions{timeout: durationFlag{advice: "it cannot be negative, and 0s waits for ever"}}
	command := &cobra.Command{
		Use:   "drain NODE|INSTANCE... | -l SELECTOR | --group GROUP | --zone ZONE | --drifted | --all",
		Short: "Drain one node or many, and follow that",
		Long: `Drain a node, and print each step as it happens. The instance keeps running, cordoned, unless
--terminate is given. A node's name is looked up through your kubeconfig; an instance ID needs none.
Interrupting drainctl does not stop the drain, and the same command attaches to one that is running.

A pod with no controller blocks the drain, unless --force is given. Nothing here overrides a budget.

After --timeout the drain is stopped, the node stays cordoned, and the exit code is 1. The drain of a
termination, or one that was running already, goes on without drainctl.

With several nodes, a selector or --then it is a campaign, which the stack runs: one canary, and then --parallel
nodes of one zone at a time, inside drain.windows. It plans them all, and asks. To run a document, reboot or
terminate, the stack needs that right in campaigns.allow.`,
		Example: `  # See what would happen, and then drain for at most ten minutes.
  drainctl drain node/ip-10-0-1-23.ec2.internal --dry-run
  drainctl drain node/ip-10-0-1-23.ec2.internal --timeout 10m

  # Drain an instance, and have its group replace it.
  drainctl drain i-0123456789abcdef0 --terminate

  # Leave a zone.
  drainctl drain --zone us-east-1a --parallel 3

  # Patch and reboot every node.
  drainctl drain --all --then reboot --run AWS-RunPatchBaseline --parallel 10% --soak 5m`,
	}
	flags := command.Flags()
	flags.BoolVar(&o.terminate, "terminate", false, "have Auto Scaling terminate and replace the instance, once it is drained")
	flags.BoolVar(&o.Decrement, "decrement", false, "in a termination: shrink the group, and do not replace the instance")
	flags.BoolVar(&o.Force, "force", false, "also evict pods that have no controller, which nothing makes again")
	flags.BoolVar(&o.Now, "now", false, "do not wait for drain.windows or drain.alarms")
	flags.BoolVarP(&o.yes, "yes", "y", false, "do not ask, whatever the plan shows")
	flags.VarPF(&o.dryRun, "dry-run", "", "print the plan of this very command, and start nothing").NoOptDefVal = "true"
	flags.Var(&o.timeout, "timeout", "how long to wait before giving up (default: for as long as the drain runs)")
	flags.StringVar(&c.cluster, "cluster", "", "the cluster that the node must belong to; also chooses the context")
	ofCampaigns := o.addNodeFlags()
	flags.AddFlagSet(ofCampaigns)
	var byCampaign bool
	command.Args = cobra.MatchAll(notEmpty("selector", "zone", "then", "run"), func(_ *cobra.Command, args []string) error {
		byCampaign = len(args) > 1
		ofCampaigns.VisitAll(func(flag *pflag.Flag) { byCampaign = byCampaign || flag.Changed })
		if byCampaign {
			return o.checkCampaign(args)
		}
		return o.checkOne(args)
	})
	command.RunE = c.onStack(func(ctx context.Context, s *stack, args []string) error {
		if byCampaign {
			return c.drainNodes(ctx, s, o.campaignOptions)
		}
		return c.drain(ctx, s, args[0], o)
	})
	return command
}

func (o *drainOptions) checkOne(args []string) error {
	switch {
	case len(args) == 0 || args[0] == "":
		return errors.New("drain takes nodes or instances, or any of -l, --group, --zone, --drifted and --all")
	case o.Decrement && !o.terminate:
		return errors.New("--decrement needs --terminate")
	case o.Now && o.terminate:
		return errors.New("a termination cannot pass the gates: drain the node with --now, and then run this again with --terminate")
	default:
		return nil
	}
}

func (o *drainOptions) checkCampaign(args []string) error {
	for _, name := range args {
		o.Nodes = append(o.Nodes, withoutKind(name))
	}
	if o.terminate {
		o.Then = cmp.Or(o.Then, campaign.Terminate)
	}
	err := o.check()
	switch {
	case o.Then == campaign.Roll:
		return errors.New("--then takes stay, reboot or terminate: `drainctl roll` rolls groups")
	case err != nil:
		return err
	case o.terminate && o.Then != campaign.Terminate:
		return errors.New("--terminate means --then terminate: give only one")
	case o.timeout.given:
		return errors.New("--timeout is for one node: a campaign goes on without drainctl, until `drainctl cancel` stops it")
	default:
		return nil
	}
}

func (c *cli) drain(ctx context.Context, s *stack, reference string, o drainOptions) error {
	instanceID, err := c.instanceInCluster(ctx, s, reference)
	if err != nil {
		return err
	}
	if o.dryRun {
		return c.rehearseDrain(ctx, s, instanceID, o)
	}
	name, err := s.underWay(ctx, instanceID, o)
	if err != nil {
		return err
	}
	own := name == "" && !o.terminate
	var terminatedAt time.Time
	switch {
	case name != "":
		c.progress().line("%s is being drained already", instanceID)
	case o.terminate:
		terminatedAt, err = c.terminate(ctx, s, instanceID, o)
	default:
		name, err = c.startByHand(ctx, s, instanceID, o)
	}
	if err != nil {
		return err
	}
	// The time that a person took to answer does not count.
	waiting := ctx
	if o.timeout.Duration > 0 {
		var stop func()
		waiting, stop = context.WithTimeout(ctx, o.timeout.Std())
		defer stop()
	}
	if name == "" {
		name, err = s.awaitHookDrain(waiting, instanceID, terminatedAt.Add(-time.Second))
	}
	if err != nil {
		c.messages.line("the termination stands: `drainctl show --follow %s` picks its drain up", instanceID)
	} else {
		c.progress().line("following execution %s", name)
		err = c.follow(waiting, s, cloud.ExecutionARN(s.StateMachineARN, name))
	}
	_, isVerdict := errors.AsType[exitError](err)
	switch {
	case err == nil || isVerdict || waiting.Err() == nil || ctx.Err() != nil:
		return err
	case own:
		return c.giveUp(ctx, s, instanceID, name, o.timeout.Duration)
	default:
		return badNews("gave up waiting after %s, and the drain of %s goes on: see `drainctl show %[2]s`", o.timeout.Duration, instanceID)
	}
}

// giveUp stops a drain by hand, so that no pod is evicted once the command has ended, as with kubectl.
func (c *cli) giveUp(ctx context.Context, s *stack, instanceID, name string, after config.Duration) error {
	execution, err := executions.Read(ctx, s.patient(), cloud.ExecutionARN(s.StateMachineARN, name))
	if err == nil && execution.Status != "" && !execution.Running() {
		return c.follow(ctx, s, execution.ARN)
	}
	if err == nil {
		err = c.stopDrains(ctx, s, []overview{{Drain: execution, document: &drain.Document{}}}, &cancelled{InstanceID: instanceID})
	}
	if err != nil {
		return fmt.Errorf("gave up after %s, but the drain may still be running: %w; `drainctl cancel %s` stops it",
			after, s.explain(err), instanceID)
	}
	return badNews("gave up after %s, and left %s cordoned: drain it again, or return it to service with `drainctl restore %[2]s`",
		after, instanceID)
}

// rehearseDrain refuses what the command itself would, and then prints its plan.
func (c *cli) rehearseDrain(ctx context.Context, s *stack, instanceID string, o drainOptions) error {
	if err := s.readSettings(ctx); err != nil {
		return err
	}
	if o.terminate {
		if _, err := s.groupThatDrains(ctx, instanceID, c.cluster); err != nil {
			return err
		}
	}
	k, err := c.openCluster()
	if err != nil {
		return err
	}
	plan, err := c.planOne(ctx, k, s, instanceID, o.scenario())
	if err != nil {
		return err
	}
	if o.Now {
		plan.settings.Drain.Windows = nil
	}
	c.print(plan, func() { c.out.nodePlan(plan, k.context) })
	c.messages.line("dry run: nothing was started")
	return gate{}.judgeNode(plan)
}

// underWay returns the name of a running drain that does what was asked for, or "".
func (s *stack) underWay(ctx context.Context, instanceID string, asked drainOptions) (string, error) {
	// Starting a drain has never needed the right to list them, and two drains of one node do no harm.
	running, _ := s.drainsOf(ctx, instanceID, cloud.Running)
	for _, o := range running {
		// A termination, or a flag that frees its pods, is how an operator helps such a drain on.
		if request := o.document.Request; request.ByCampaign() && !asked.terminate && !asked.Force && !asked.Now {
			return "", badNews("nothing was started: %s is draining %s, and decides what becomes of it", request.By, instanceID)
		}
		byHand := o.Trigger == trigger.Manual && !asked.terminate && (!asked.Force || o.document.Request.Force)
		if (byHand || o.OnHook() && o.document.Action != config.ActionCordon) && (!asked.Now || o.document.Request.Now) {
			return o.Name, nil
		}
	}
	return "", nil
}

// startByHand gives the input that a person would type into the console, so the same checks apply.
func (c *cli) startByHand(ctx context.Context, s *stack, instanceID string, o drainOptions) (string, error) {
	name := trigger.Request{Trigger: trigger.Manual, InstanceID: instanceID, Time: time.Now()}.ExecutionName()
	input := map[string]any{"instanceId": instanceID, "comment": trigger.ByPrefix + s.caller}
	if o.Force {
		input["force"] = true
	}
	if o.Now {
		input["now"] = true
	}
	if c.cluster != "" {
		input["cluster"] = c.cluster
	}
	return name, s.aws.Start(ctx, s.StateMachineARN, name, input)
}

// terminate returns when Auto Scaling was asked, by AWS's clock, which is also the executions'.
func (c *cli) terminate(ctx context.Context, s *stack, instanceID string, o drainOptions) (askedAt time.Time, err error) {
	if err := s.readSettings(ctx); err != nil {
		return askedAt, err
	}
	group, err := s.groupThatDrains(ctx, instanceID, c.cluster)
	if err == nil && !o.yes {
		err = c.askAbout(ctx, s, instanceID, "Drain and terminate "+instanceID+"? That cannot be taken back.", new(o.scenario()))
	}
	if err != nil {
		return askedAt, err
	}
	askedAt, err = s.aws.Terminate(ctx, instanceID, o.Decrement)
	if err != nil {
		return askedAt, err
	}
	c.progress().line("group %s is terminating %s: waiting for the hook, which fires after the group's own balancers have drained",
		group, instanceID)
	return askedAt, nil
}

// groupThatDrains returns the instance's group, if a termination would be held for a drain.
// A termination cannot be taken back, so every doubt is a refusal.
func (s *stack) groupThatDrains(ctx context.Context, instanceID, wantedCluster string) (string, error) {
	refuse := func(format string, args ...any) (string, error) {
		return "", fmt.Errorf("not terminating %s: %s", instanceID, fmt.Sprintf(format, args...))
	}
	if s.Observes() {
		return refuse("stack %s is in observe mode, so it would not be drained", s.Name)
	}
	members, err := s.aws.Memberships(ctx, instanceID)
	if err != nil {
		return "", err
	}
	member, inGroup := members[instanceID]
	if !inGroup {
		return refuse("it is in no Auto Scaling group of %s: check the ID, or drain it without --terminate", s.Region)
	}
	if member.State != asg.InService {
		return refuse("it is %s, and not in service: see `drainctl show %s`", member.State, instanceID)
	}
	hooks, err := s.aws.Hooks(ctx, member.Group)
	if err != nil {
		return "", err
	}
	if hook, has := hooks[s.HookName()]; !has || hook.Launch {
		return refuse("group %s lacks the hook %s, so nothing would drain it: run `drainctl doctor`", member.Group, s.HookName())
	}
	instance, err := s.aws.Instance(ctx, instanceID)
	if err != nil {
		return "", err
	}
	group, err := s.aws.Group(ctx, member.Group)
	if err != nil {
		return "", err
	}
	// A tag that names no action is passed over, here as in the drain.
	action := ownership.OnTermination(s.Settings, instance.In(group))
	switch cluster, tagged := ownership.ServedCluster(s.Settings, instance.In(group)); {
	case cluster == "" && tagged:
		return refuse("it belongs to a cluster that stack %s does not serve: check --stack", s.Name)
	case cluster != "" && wantedCluster != "" && cluster != wantedCluster:
		return refuse("it belongs to cluster %s, not %s", cluster, wantedCluster)
	case action == config.ActionIgnore || action == config.ActionCordon:
		return refuse("its action for termination is %s, so its pods would not be moved: drain it without --terminate", action)
	}
	return member.Group, nil
}

// awaitHookDrain has no limit of its own: the group's balancers may take an hour, and the sweep
// makes up for a lost event.
func (s *stack) awaitHookDrain(ctx context.Context, instanceID string, since time.Time) (name string, err error) {
	var leftAt time.Time
	err = poll(ctx, 2*pollEvery, func() (bool, error) {
		drains, err := s.drains(ctx, "", since)
		if err != nil {
			return false, err
		}
		for _, d := range drains.OfHook(instanceID) {
			if d.Trigger == trigger.Termination && d.StartedAt.After(since) {
				name = cloud.ExecutionName(d.FirstARN)
				return true, nil
			}
		}
		members, err := s.aws.Memberships(ctx, instanceID)
		if _, inGroup := members[instanceID]; inGroup || err != nil {
			return false, err
		}
		// The list of executions lags, so a short drain may be over before it shows.
		leftAt = timing.Earliest(leftAt, time.Now())
		if time.Since(leftAt) < pollPatience {
			return false, nil
		}
		return false, badNews("%s has left its group, and no drain started: read `drainctl logs %[1]s`", instanceID)
	})
	return name, err
}
