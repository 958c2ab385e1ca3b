package main

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/nodedrainer/node-drainer/cmd/drainctl/report"
	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/drain"
	"github.com/nodedrainer/node-drainer/internal/executions"
)

// historyKept is how long Step Functions lists an execution that has ended.
const historyKept = 90 * 24 * time.Hour

func (c *cli) reportCommand() *cobra.Command {
	since := lookBack(7 * 24 * time.Hour)
	command := &cobra.Command{
		Use: "report", Short: "Sum up recent drains: how they ended, how long they took, and what blocked them",
		Args: cobra.MatchAll(cobra.NoArgs, func(*cobra.Command, []string) error {
			if since.Std() > historyKept {
				return misuse("--since: Step Functions keeps drains for 90d")
			}
			return nil
		}),
		RunE: c.onStack(func(ctx context.Context, s *stack, _ []string) error { return c.report(ctx, s, since.start()) }),
	}
	command.Flags().Var(&since, "since", "only those that ended within this time")
	return command
}

func (c *cli) report(ctx context.Context, s *stack, since time.Time) error {
	drains, err := s.drains(ctx, "", since)
	if err != nil {
		return err
	}
	ended := drains.Where(func(d executions.Drain) bool { return !d.Running() })
	receipts, unread, err := c.receiptsOf(ctx, s, ended, since)
	if err != nil {
		return err
	}
	r := report.Of(receipts)
	r.Since, r.Running, r.Unread = since.UTC().Truncate(time.Second), len(drains)-len(ended), unread
	campaigns, err := s.campaignAccounts(ctx, c.campaigns(ctx, s, "", since))
	if err != nil {
		return err
	}
	c.print(struct {
		report.Report
		Campaigns []campaignAccount `json:"campaigns,omitempty"`
	}{r, campaigns}, func() {
		c.out.report(r)
		c.out.section("Campaigns, whose drains count as manual or termination:", rowsOf(campaigns, func(a campaignAccount) []string {
			return []string{a.Name, a.Status, a.Result}
		}))
	})
	return nil
}

func (p *printer) report(r report.Report) {
	p.line("%s ended since %s, and %d still running", display.Count(r.Total.Drains, "drain"), display.Stamp(r.Since), r.Running)
	if r.Unread > 0 {
		p.line("Of %d only the trigger and the status are known: the log has no receipt, as after logRetentionDays.", r.Unread)
	}
	if r.Total.Drains == 0 {
		return
	}
	rows := [][]string{{"", "", "DRAINS", "MEDIAN", "WORST", "EVICTED", "FORCED", "NOT-LANDED", "OUTAGES"}, reportRow("all", "", r.Total)}
	for _, by := range []struct {
		title string
		rows  []report.Row
	}{{"cluster", r.ByCluster}, {"group", r.ByGroup}, {"trigger", r.ByTrigger}, {"outcome", r.ByOutcome}} {
		for _, row := range by.rows {
			rows, by.title = append(rows, reportRow(by.title, cmp.Or(row.Name, "-"), row)), ""
		}
	}
	p.write("\n")
	p.table("", rows)
	if r.Total.Unchecked+r.Total.Uncounted > 0 {
		p.line("A + means at least: not every drain could see what became of its workloads.")
	}
	p.section("Budgets that blocked longest:", rowsOf(r.Budgets, blockerRow))
	p.section("Protected pods that blocked longest:", rowsOf(r.Protected, blockerRow))
	p.section("Namespaces that blocked longest:", rowsOf(r.Namespaces, blockerRow))
	if would := r.Would; would != nil {
		p.write("\n")
		p.line("Of %d that were observed, %d would have been blocked and %d would have caused an outage: `drainctl list` says which.",
			would.Drains, would.Blocked, would.WithOutage)
	}
}

func reportRow(title, name string, row report.Row) []string {
	median, worst := "-", "-"
	if row.WorstSeconds > 0 {
		median, worst = spanOf(row.MedianSeconds), spanOf(row.WorstSeconds)
	}
	count := strconv.Itoa
	return []string{
		title, name, count(row.Drains), median, worst, count(row.PodsEvicted), count(row.PodsForced),
		atLeast(row.NotLanded, row.Unchecked), atLeast(row.Outages, row.Uncounted),
	}
}

// atLeast marks a count that some drains could not add to.
func atLeast(count, unknown int) string {
	if unknown > 0 {
		return strconv.Itoa(count) + "+"
	}
	return strconv.Itoa(count)
}

func blockerRow(b report.Blocker) []string {
	return []string{b.Name, spanOf(b.Seconds), "in " + display.Count(b.Drains, "drain")}
}

// loggedReceipt is the line with which an execution ends.
type loggedReceipt struct {
	Time      time.Time
	Execution string
	Receipt   *drain.Receipt
}

// receiptsOf returns one for each ended execution, and how many of them are only sketches. They come from the
// log, since Step Functions would give about 15 a second.
func (c *cli) receiptsOf(ctx context.Context, s *stack, ended executions.Drains, since time.Time) ([]drain.Receipt, int, error) {
	logged, err := s.loggedReceipts(ctx, since)
	if err != nil {
		c.messages.line("cannot read the receipts from the log: %v", s.explain(err))
	}
	// A line without an outcome is from before a redrive.
	missing := ended.Where(func(d executions.Drain) bool {
		receipt := logged[d.Name].Receipt
		return receipt == nil || !d.Failed() && receipt.Outcome == ""
	})
	for _, execution := range missing {
		delete(logged, execution.Name)
	}
	overviews, err := s.overviews(ctx, missing[:min(len(missing), mostHistories)])
	if err != nil {
		return nil, 0, err
	}
	for _, o := range overviews {
		receipt := cmp.Or(o.document.Receipt, o.document.SoFar(o.document.UpdatedAt))
		receipt.Group, receipt.Trigger = o.Group, o.Trigger
		logged[o.Name] = loggedReceipt{Receipt: receipt}
	}
	var receipts []drain.Receipt
	for _, execution := range ended {
		receipts = append(receipts, asItEnded(execution, logged[execution.Name].Receipt))
	}
	return receipts, len(missing) - len(overviews), nil
}

func asItEnded(execution executions.Drain, receipt *drain.Receipt) drain.Receipt {
	receipt = cmp.Or(receipt, &drain.Receipt{
		Outcome: report.Unread, Trigger: execution.Trigger, Unchecked: []string{"the receipt was not read"}, OutagesUncounted: true,
	})
	if execution.Status == cloud.Aborted {
		receipt.Outcome = report.Stopped
	} else if execution.Failed() {
		receipt.Outcome = report.Failed
	}
	return *receipt
}

// loggedReceipts reads only the streams of the two functions that write them, which is a small part of the
// log. Lambda names a stream for the day on which it began, and for its function.
func (s *stack) loggedReceipts(ctx context.Context, since time.Time) (map[string]loggedReceipt, error) {
	const day = 24 * time.Hour
	latest := map[string]loggedReceipt{}
	var mu sync.Mutex
	keep := func(line logLine) {
		var logged loggedReceipt
		mu.Lock()
		defer mu.Unlock()
		err := json.Unmarshal([]byte(line.Message), &logged)
		if err == nil && logged.Receipt != nil && !logged.Time.Before(latest[logged.Execution].Time) {
			latest[logged.Execution] = logged
		}
	}
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(3)
	for date := since.UTC().Truncate(day).Add(-day); date.Before(time.Now()); date = date.Add(day) {
		for _, function := range []string{"complete", "notify"} {
			reader := s.logReader(since.Add(-time.Minute))
			reader.term, reader.streams = drain.ReceiptMessage, date.Format("2006/01/02/")+config.FunctionName(s.Name, function)+"["
			reads.Go(func() error { return reader.read(ctx, keep) })
		}
	}
	return latest, reads.Wait()
}
