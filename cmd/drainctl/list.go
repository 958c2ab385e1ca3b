package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
)

// lookBack is the value of --since. It is written as durations are in the settings.
type lookBack struct{ config.Duration }

func (l *lookBack) Type() string { return "duration" }

func (l *lookBack) Set(text string) error {
	err := l.UnmarshalText([]byte(text))
	if err == nil && l.Duration < 0 {
		return errors.New("it counts back from now: leave out the minus")
	}
	return err
}

func (l *lookBack) start() time.Time { return time.Now().Add(-l.Std()) }

func (c *cli) listCommand() *cobra.Command {
	var failed, running bool
	var limit uint
	since := lookBack{config.Duration(recent)}
	command := &cobra.Command{
		Use: "list", Short: "List recent drains, newest first", Args: cobra.NoArgs,
		RunE: c.onStack(func(ctx context.Context, s *stack, _ []string) error {
			var status string
			if running && !failed {
				status = cloud.Running
			}
			executions, err := s.executions(ctx, status, since.start())
			if err != nil {
				return err
			}
			if failed {
				executions = slices.DeleteFunc(executions, func(e cloud.Execution) bool {
					return e.Status == cloud.Succeeded || e.Status == cloud.Running && !running
				})
			}
			slices.SortStableFunc(executions, func(a, b cloud.Execution) int { return b.StartedAt.Compare(a.StartedAt) })
			if limit > 0 && uint(len(executions)) > limit {
				c.messages.line("showing %d of %d: --limit 0 shows all", limit, len(executions))
				executions = executions[:limit]
			}
			overviews, err := s.overviews(ctx, executions)
			if err != nil {
				return err
			}
			c.tellOfPauses(ctx, s)
			c.print(overviews, func() {
				if len(overviews) == 0 {
					c.messages.line("%s has no such drain in the last %s", s, since)
					return
				}
				c.out.table("", append([][]string{{"NAME", "STATUS", "NODE", "STARTED", "TOOK", "SUMMARY"}}, rowsOf(overviews, overviewRow)...))
			})
			return nil
		}),
	}
	command.Flags().BoolVar(&failed, "failed", false, "only those that failed or were stopped")
	command.Flags().BoolVar(&running, "running", false, "only those that are running")
	command.Flags().Var(&since, "since", "only those that were running within this time")
	command.Flags().UintVar(&limit, "limit", 50, "the most to show; 0 for all")
	return command
}

func overviewRow(o overview) []string {
	summary := cmp.Or(o.Cause, o.Summary)
	if o.Error != "" {
		summary = o.Error + ": " + summary
	}
	return []string{o.Name, o.Status, cmp.Or(o.Node, "-"), display.Stamp(o.StartedAt), span(o.took()), display.Plain(summary, 120)}
}
