package main

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	logtypes "github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
	"github.com/aws/aws-sdk-go-v2/service/sfn"
	"github.com/aws/aws-sdk-go-v2/service/sfn/types"

	"github.com/nodedrainer/node-drainer/internal/steptest"
)

// A history is one call to Step Functions, which allows a burst of 250 in its smallest regions.
func TestAReportOf5000DrainsStaysWithinStepFunctionsLimits(t *testing.T) {
	for logged, want := range map[int]struct {
		histories int
		says      string
	}{5000: {0, "drained 5000"}, 4990: {10, "drained 4990"}, 0: {200, "Of 4800 only the trigger and the status are known"}} {
		w, now := steptest.New(t), time.Now()
		var page, reads atomic.Int32
		w.AWS.On("ListExecutions", func() (any, error) {
			number, output := int(page.Add(1)), &sfn.ListExecutionsOutput{}
			// The sixth list is that of the campaigns.
			for i := (number - 1) * 1000; i < number*1000 && number <= 5; i++ {
				name := fmt.Sprint("drain-", i)
				output.Executions = append(output.Executions, types.ExecutionListItem{ExecutionArn: &name, Name: &name, Status: types.ExecutionStatusSucceeded, StopDate: &now})
			}
			if number < 5 {
				output.NextToken = new(fmt.Sprint(number))
			}
			return output, nil
		})
		w.AWS.On("FilterLogEvents", func() (any, error) {
			output := &cloudwatchlogs.FilterLogEventsOutput{}
			for i, first := 0, reads.Add(1) == 1; first && i < logged; i++ {
				line := fmt.Sprintf(`{"execution": "drain-%d", "receipt": {"outcome": "drained"}}`, i)
				output.Events = append(output.Events, logtypes.FilteredLogEvent{EventId: new(fmt.Sprint(i)), Message: &line, Timestamp: new(now.UnixMilli())})
			}
			return output, nil
		})
		w.AWS.Answer(&sfn.GetExecutionHistoryOutput{})
		var said strings.Builder
		c := &cli{format: asText, out: &printer{to: &said}, messages: &printer{to: &said}}

		err := c.report(t.Context(), &stack{Deployment: w.Env.Deployment, aws: w.Env.AWS}, now.Add(-7*24*time.Hour))

		steptest.Contains(t, strings.Join(strings.Fields(said.String()), " "), "5000 drains ended", want.says)
		if histories := len(steptest.Calls[sfn.GetExecutionHistoryInput](w)); err != nil || histories != want.histories || page.Load() != 6 || reads.Load() > 18 {
			t.Errorf("with %d logged: %d lists, %d histories and %d reads of the log, %v", logged, page.Load(), histories, reads.Load(), err)
		}
	}
}
