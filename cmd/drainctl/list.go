package main

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
	"github.com/nodedrainer/node-drainer/internal/trigger"
)

// listing holds the flags that choose the drains of a list.
type listing struct {
	failed, running bool
	cluster, node   string
	limit           uint
}

// takes goes by the status alone.
func (l listing) takes(d executions.Drain) bool {
	return !l.failed || d.Failed() || l.running && d.Running()
}

func (c *cli) listCommand() *cobra.Command {
	var l listing
	since := lookBack(recent)
	command := &cobra.Command{
		Use: "list", Short: "List recent campaigns and drains, newest first", Args: cobra.MatchAll(cobra.NoArgs, notEmpty("cluster", "node")),
		Long: `List recent campaigns and drains, newest first. For a drain that is blocked or has failed, GIVES-UP and FORCES say how long
it is until it gives up, and until its pods are stopped regardless. -o wide adds the execution, and cuts nothing short.`,
		Annotations: map[string]string{hasWide: "true"},
		RunE: c.onStack(func(ctx context.Context, s *stack, _ []string) error {
			var status string
			if l.running && !l.failed {
				status = cloud.Running
			}
			all, err := s.drains(ctx, status, since.start())
			if err != nil {
				return err
			}
			overviews, err := c.choose(ctx, s, all, l)
			if err != nil {
				return err
			}
			s.addClocksOfFailures(ctx, overviews, all)
			campaigns, err := c.listedCampaigns(ctx, s, status, since.start(), l)
			if err != nil {
				return err
			}
			overviews = l.merge(overviews, campaigns)
			c.tellOfPauses(ctx, s)
			c.print(overviews, func() {
				switch {
				case len(overviews) == 0:
					c.messages.line("%s has no such drain in the last %s", s, since.Duration)
				case c.format == asWide:
					c.out.table("", wideRows(overviews))
				default:
					c.out.table("", narrowRows(overviews, time.Now()))
				}
			})
			return nil
		}),
	}
	command.Flags().BoolVar(&l.failed, "failed", false, "only those that failed or were stopped")
	command.Flags().BoolVar(&l.running, "running", false, "only those that are running")
	command.Flags().StringVar(&l.cluster, "cluster", "", "only those of this cluster")
	command.Flags().StringVar(&l.node, "node", "", "only those of this node or instance")
	command.Flags().Var(&since, "since", "only those that were running within this time")
	command.Flags().UintVar(&l.limit, "limit", 50, "the most to show; 0 for all")
	return command
}

// merge puts each campaign before the first drain that is older, and keeps to the limit.
func (l listing) merge(drains, campaigns []overview) []overview {
	for _, campaign := range campaigns {
		at := slices.IndexFunc(drains, func(o overview) bool { return !o.StartedAt.After(campaign.StartedAt) })
		if at < 0 {
			at = len(drains)
		}
		drains = slices.Insert(drains, at, campaign)
	}
	if l.limit > 0 && uint(len(drains)) > l.limit {
		return drains[:l.limit]
	}
	return drains
}

// choose returns the drains that the flags ask for. Only a drain's history tells its cluster and its node, so with
// those flags it reads on until it has enough.
func (c *cli) choose(ctx context.Context, s *stack, drains executions.Drains, l listing) ([]overview, error) {
	node, limit := strings.TrimPrefix(l.node, "node/"), int(min(l.limit, uint(len(drains))))
	drains = drains.Where(func(d executions.Drain) bool {
		another := trigger.IsInstanceID(node) && d.InstanceID != "" && d.InstanceID != node
		return !another && l.takes(d)
	})
	if l.cluster == "" && node == "" {
		if limit > 0 && len(drains) > limit {
			c.messages.line("showing %d of %d: --limit 0 shows all", limit, len(drains))
			drains = drains[:limit]
		}
		return s.overviews(ctx, drains)
	}
	chosen, read := []overview{}, 0
	for batch := range slices.Chunk(drains, searchedAtOnce) {
		if limit > 0 && read >= max(mostHistories, limit) {
			c.messages.line("searched the newest %d of %d drains: --limit 0 searches all", read, len(drains))
			break
		}
		found, err := s.overviews(ctx, batch)
		if err != nil {
			return nil, err
		}
		read += len(batch)
		chosen = append(chosen, slices.DeleteFunc(found, func(o overview) bool {
			return l.cluster != "" && o.Cluster != l.cluster || node != "" && o.InstanceID != node && !o.isOfNode(node)
		})...)
		if limit > 0 && len(chosen) > limit {
			c.messages.line("showing the newest %d: --limit 0 shows all", limit)
			return chosen[:limit], nil
		}
	}
	return chosen, nil
}

const (
	listWidth = 100
	// longestName leaves a summary its share of the line.
	longestName     = 32
	shortestSummary = 20
	columnGap       = 2
)

func narrowRows(overviews []overview, now time.Time) [][]string {
	rows := [][]string{{"NODE", "STATUS", "AGE", "GIVES-UP", "FORCES", "SUMMARY"}}
	for _, o := range overviews {
		name := display.Plain(cmp.Or(display.Node(o.Node), o.InstanceID, o.Name), longestName)
		if o.Trigger == asCampaign {
			name = o.Name // It is what the other commands take.
		}
		rows = append(rows, []string{
			name, o.Status, age(now.Sub(o.StartedAt)), dueIn(o.GivesUpAt, now), o.unlessUnknown(dueIn(o.ForcesAt, now)), o.gist(),
		})
	}
	room, last := listWidth, len(rows[0])-1
	for column := range last {
		widest := slices.MaxFunc(rows, func(a, b []string) int { return len(a[column]) - len(b[column]) })
		room -= len(widest[column]) + columnGap
	}
	for _, row := range rows {
		row[last] = display.Plain(row[last], max(room, shortestSummary))
	}
	return rows
}

func wideRows(overviews []overview) [][]string {
	rows := [][]string{{"NAME", "STATUS", "NODE", "STARTED", "TOOK", "CLUSTER", "TRIGGER", "GIVES-UP", "FORCES", "SUMMARY"}}
	for _, o := range overviews {
		rows = append(rows, []string{
			o.Name, o.Status, cmp.Or(o.Node, "-"), display.Stamp(o.StartedAt), span(o.took()), cmp.Or(o.Cluster, "-"),
			cmp.Or(string(o.Trigger), "-"), dueAt(o.GivesUpAt), o.unlessUnknown(dueAt(o.ForcesAt)), o.afterError(cmp.Or(o.Cause, o.Summary)),
		})
	}
	return rows
}

// gist is for a line that has room for a few words only, which are best spent on what blocks the drain.
func (o overview) gist() string {
	blockers := o.document.Pods.Blockers
	if len(blockers) > 0 && (o.Running() && o.Clock != drain.Clock{} || o.Error == string(failure.DrainBlocked)) {
		return o.afterError(blockers[0])
	}
	return o.afterError(cmp.Or(o.Cause, o.Summary))
}

func (o overview) afterError(text string) string {
	if o.Error == "" {
		return text
	}
	return o.Error + ": " + text
}
