package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/internal/asg"
	"github.com/nodedrainer/node-drainer/internal/cloud"
)

// released is what release did.
type released struct {
	InstanceID string   `json:"instanceId"`
	Group      string   `json:"group"`
	Hook       string   `json:"hook"`
	Released   bool     `json:"released"`
	Stopped    []string `json:"stopped"`
}

func (c *cli) releaseCommand() *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use:   "release NODE|INSTANCE",
		Short: "Let an instance go at once, drained or not",
		Long: `Complete our termination hook with CONTINUE, and stop the drain that it started. Pods that are still
on the instance die with it. Other parties' hooks are left as they are. No cluster has to answer.`,
		Args: one("one node or instance"),
		RunE: c.onStack(c.onDrained(func(ctx context.Context, s *stack, instanceID string) error {
			return c.release(ctx, s, instanceID, yes)
		})),
	}
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask, whatever the plan shows")
	return command
}

func (c *cli) release(ctx context.Context, s *stack, instanceID string, yes bool) error {
	// This is the way out when things are broken, so a function that cannot run must not bar it.
	// The hook that is named after the stack is ours whatever the settings say.
	unread := s.readSettings(ctx)
	if errorCode(unread) == "ResourceNotFoundException" {
		return unread
	} else if unread != nil {
		c.messages.line("cannot read the settings, so trying the hook %s: %v", s.HookName(), s.explain(unread))
	}
	members, err := s.aws.Memberships(ctx, instanceID)
	if err != nil {
		return err
	}
	member, inGroup := members[instanceID]
	if !inGroup {
		return badNews("nothing holds %s: it is in no Auto Scaling group of %s", instanceID, s.Region)
	}
	if member.Waits() && !yes {
		text := "Release " + instanceID + " without that drain? The pods that are still on it die with it."
		if err := c.askAbout(ctx, s, instanceID, text, nil); err != nil {
			return err
		}
	}
	result := released{InstanceID: instanceID, Group: member.Group, Hook: s.HookName()}
	// The hook first: if that fails, the drain is still there to complete it.
	result.Released, err = s.aws.Complete(ctx, cloud.Action{Group: member.Group, Hook: result.Hook, InstanceID: instanceID}, asg.Continue)
	if err != nil {
		return err
	}
	if !result.Released && unread != nil {
		return fmt.Errorf("the hook %s does not hold %s: "+
			"if hooks.name is set, complete that hook with `aws autoscaling complete-lifecycle-action`",
			result.Hook, instanceID)
	}
	result.Stopped, err = s.stopHookDrains(ctx, instanceID)
	c.print(result, func() {
		if result.Released {
			c.out.line("released %s from the hook %s of group %s", instanceID, result.Hook, result.Group)
		}
		for _, name := range result.Stopped {
			c.out.line("stopped %s", name)
		}
	})
	switch {
	case err != nil:
		return fmt.Errorf("the drain of %s may still be running: %w", instanceID, s.explain(err))
	case !result.Released && len(result.Stopped) == 0:
		return badNews("the hook %s does not hold %s, which is %s", result.Hook, instanceID, member.State)
	default:
		return nil
	}
}

// stopHookDrains leaves the drains of other triggers running: a spot notice still stands.
func (s *stack) stopHookDrains(ctx context.Context, instanceID string) ([]string, error) {
	stopped := []string{}
	running, err := s.drainsOf(ctx, instanceID, cloud.Running)
	for _, o := range running {
		if !o.OnHook() {
			continue
		}
		if err := s.aws.Stop(ctx, o.ARN, "the instance was released with drainctl release"); err != nil {
			return stopped, err
		}
		stopped = append(stopped, o.Name)
	}
	return stopped, err
}
