package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"
	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/doctor"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
)

// retried is what became of one execution.
type retried struct {
	Name     string `json:"name"`
	Redriven bool   `json:"redriven"`
	Reason   string `json:"reason,omitempty"` // why not
}

func (c *cli) retryCommand() *cobra.Command {
	var all bool
	since := lookBack(recent)
	command := &cobra.Command{
		Use:   "retry NODE|INSTANCE|EXECUTION|CAMPAIGN|--all",
		Short: "Redrive one failed drain, or all",
		Long: `Redrive a drain that failed or was stopped. It gets a fresh timeout and looks at the world again.
--all passes over drains that someone stopped, that a later one has replaced, whose node is back in
service, or whose input was bad.

A campaign goes on with the nodes that are left. It is redriven only by name.`,
		Args: oneOrAll("one node, instance, execution or campaign", &all),
		RunE: c.onCampaignOr(c.retryOne, func(ctx context.Context, s *stack, args []string) error {
			if all {
				return c.retryAll(ctx, s, since.start())
			}
			execution, err := c.findDrain(ctx, s, args[0], overview.Failed)
			if err != nil {
				return err
			}
			return c.retryOne(ctx, s, execution)
		}),
	}
	command.Flags().BoolVar(&all, "all", false, "redrive every drain that failed")
	command.Flags().Var(&since, "since", "with --all: only those that failed within this time")
	return command
}

func (c *cli) retryOne(ctx context.Context, s *stack, execution executions.Drain) error {
	if !execution.Failed() {
		return badNews("nothing to retry: %s is %s", execution.Name, execution.Status)
	}
	if err := s.redrive(ctx, execution.Execution); err != nil {
		return err
	}
	c.print([]retried{{Name: execution.Name, Redriven: true}}, func() {
		c.out.line("redrove %s: `drainctl show --follow %[1]s` follows it", execution.Name)
	})
	return nil
}

func (c *cli) retryAll(ctx context.Context, s *stack, since time.Time) error {
	drains, err := s.drains(ctx, "", since)
	if err != nil {
		return err
	}
	failed, err := s.overviews(ctx, drains.Where(executions.Drain.Failed))
	if err != nil {
		return err
	}
	results, refused, inService := []retried{}, 0, s.backInService(ctx, failed)
	// Oldest first: their instances have been held the longest.
	for _, o := range slices.Backward(failed) {
		result := retried{Name: o.Name, Reason: cmp.Or(whyNotUnasked(o, drains), inService[o.Name])}
		if result.Reason == "" {
			if err := s.redrive(ctx, o.Execution); err != nil {
				result.Reason = s.explain(err).Error()
				refused++
			}
		}
		result.Redriven = result.Reason == ""
		results = append(results, result)
	}
	for _, found := range c.campaigns(ctx, s, "", since).Where(executions.Drain.Failed) {
		results = append(results, retried{Name: found.Name, Reason: "it is a campaign: name it to go on with it"})
	}
	c.print(results, func() {
		if len(results) == 0 {
			c.messages.line("no drain has failed since %s", display.Stamp(since))
		}
		c.out.table("", rowsOf(results, func(r retried) []string {
			if r.Redriven {
				return []string{"redrove", r.Name}
			}
			return []string{"left", r.Name, r.Reason}
		}))
	})
	if refused > 0 {
		return fmt.Errorf("%s could not be redriven", display.Count(refused, "drain"))
	}
	return nil
}

// whyNotUnasked returns why a drain is redriven only by name, or "".
func whyNotUnasked(o overview, others executions.Drains) string {
	// The node may be back in service since, and a redrive would empty it again.
	later := slices.IndexFunc(others, func(other executions.Drain) bool {
		return other.InstanceID == o.InstanceID && other.Trigger == o.Trigger && other.StartedAt.After(o.StartedAt) && !other.Failed()
	})
	switch {
	case o.Error == string(failure.BadInput):
		return "its input was bad, and a redrive has the same input"
	case o.Status == cloud.Aborted:
		return "someone stopped it: name it to redrive it"
	case later >= 0:
		return others[later].Name + " has taken its place"
	default:
		return ""
	}
}

// backInService returns, by execution, why a redrive might empty a node that someone has put back to work.
// An instance on the hook goes whatever they did, and so does one with a deadline.
func (s *stack) backInService(ctx context.Context, failed []overview) map[string]string {
	failed = slices.DeleteFunc(slices.Clone(failed), func(o overview) bool {
		return o.OnHook() || o.Trigger.Traits().Involuntary || o.document.Node.CordonedAt.IsZero() && o.document.Pods.StartedAt.IsZero()
	})
	reasons := map[string]string{}
	for batch := range slices.Chunk(failed, 20) {
		var ids []string
		for _, o := range batch {
			ids = append(ids, o.InstanceID)
		}
		report, _ := s.askDoctor(ctx, doctor.Nodes, ids...) // Each node that it lacks gets its reason.
		for _, o := range batch {
			if node, read := report.Nodes[o.InstanceID]; !read {
				reasons[o.Name] = "the stack could not tell whether its node is back in service: name it to redrive it"
			} else if node.Schedulable {
				reasons[o.Name] = "node " + node.Name + " is back in service: name it to drain it again"
			}
		}
	}
	return reasons
}

func (s *stack) redrive(ctx context.Context, execution cloud.Execution) error {
	err := s.patient().Redrive(ctx, execution.ARN)
	if refusal, refused := errors.AsType[*types.ExecutionNotRedrivable](err); refused {
		return fmt.Errorf("%s cannot be redriven (%s): start a new drain with `drainctl drain`", execution.Name, aws.ToString(refusal.Message))
	}
	return err
}
