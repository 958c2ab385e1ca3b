package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodedrainer/node-drainer/internal/doctor"
)

func (c *cli) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check the clusters and groups, from the functions' own network and identity",
		Long: `Check that each cluster is reachable, that sign-in works, that each verb is granted, that Nodes have
a providerID, that each group has the hook, and that AWS answers each kind of read. The checks run in a
deployed function, so they see what a drain would see.`,
		Args: cobra.NoArgs,
		RunE: c.onStack(func(ctx context.Context, s *stack, _ []string) error {
			report, err := s.askDoctor(ctx, doctor.Everything)
			if err != nil {
				return err
			}
			failed := len(slices.DeleteFunc(slices.Clone(report.Checks), func(check doctor.Check) bool { return check.Fix == "" }))
			c.print(report, func() {
				c.out.line("%s, version %s", s, report.Version)
				c.out.table("  ", checkRows(report.Checks))
			})
			if failed > 0 {
				return badNews("%d of %d checks failed", failed, len(report.Checks))
			}
			return nil
		}),
	}
}

func checkRows(checks []doctor.Check) (rows [][]string) {
	for _, check := range checks {
		switch {
		case check.Fix != "":
			rows = append(rows, []string{"FAIL", check.Subject, check.Finding}, []string{"", "", "fix: " + check.Fix})
		case check.Advice != "":
			rows = append(rows, []string{"warn", check.Subject, check.Finding}, []string{"", "", "advice: " + check.Advice})
		default:
			rows = append(rows, []string{"ok", check.Subject, check.Finding})
		}
	}
	return rows
}
