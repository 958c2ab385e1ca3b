package e2e

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/account"
	"github.com/nodedrainer/node-drainer/test/sandbox/lambda"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
	"github.com/nodedrainer/node-drainer/test/scene"
)

func awaitSecondDeliveries(s *scene.Scene, count int) {
	s.Eventually(fmt.Sprint(count, " notices have been delivered again"), func() bool {
		return count == len(slices.DeleteFunc(s.StepFunctions.Executions(), func(e stepfunctions.Execution) bool {
			return !sandbox.RepeatsNotice(e) || e.Status != stepfunctions.Succeeded
		}))
	})
}

func TestANoticeThatIsStuckInLambdasQueueIsDrained(t *testing.T) {
	s := scene.New(t)
	node := s.Node("a", scene.Spot())
	s.Pod("web", node)
	// The second way has its troubles too, but they pass.
	troubles := []lambda.Fault{lambda.Throttle, lambda.Crash, lambda.LoseAnswer}
	var attempts atomic.Int32
	s.Lambda.SetFault(func(call lambda.Call) lambda.Fault {
		if call.Function != s.Name+"-dispatch" {
			return lambda.NoFault
		} else if call.Async {
			return lambda.Throttle
		}
		if attempt := int(attempts.Add(1)); attempt <= len(troubles) {
			return troubles[attempt-1]
		}
		return lambda.NoFault
	})

	interrupt(s, node, "terminate", account.Notice)
	drainFor(s, node, "spot").Succeeds()
	awaitSecondDeliveries(s, 1)
	expect(t, len(s.Executions(node)) == 1, "the notice has %d drains", len(s.Executions(node)))
	expect(t, len(deadLetters(s)) == 0, "there are dead letters: %+v", deadLetters(s))
}
