package scene

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nodedrainer/node-drainer/internal/drainevent"
	"github.com/nodedrainer/node-drainer/test/sandbox"
	"github.com/nodedrainer/node-drainer/test/sandbox/eventbridge"
	"github.com/nodedrainer/node-drainer/test/sandbox/stepfunctions"
)

// Drain is one execution.
type Drain struct {
	ARN   string
	scene *Scene
}

// Executions returns the executions so far, of any stack in the account, that are about a node or its instance,
// oldest first. Campaigns and the second deliveries of notices are not among them.
func (s *Scene) Executions(node Node) []stepfunctions.Execution {
	return slices.DeleteFunc(s.StepFunctions.Executions(), func(e stepfunctions.Execution) bool {
		if strings.HasSuffix(e.StateMachineARN, "-campaign") || sandbox.RepeatsNotice(e) {
			return true
		}
		// An event may list many instances, so a name that has one decides.
		if strings.HasPrefix(e.Name, "i-") {
			return !strings.HasPrefix(e.Name, node.InstanceID)
		}
		byNodeName := node.Name != "" && strings.Contains(e.Input, strconv.Quote(node.Name))
		return !byNodeName && !strings.Contains(e.Input, node.InstanceID)
	})
}

// Drain waits for a node's first execution to start.
func (s *Scene) Drain(node Node) Drain {
	s.t.Helper()
	return s.Drains(node, 1)[0]
}

// Drains waits for a node's first count executions to start.
func (s *Scene) Drains(node Node, count int) []Drain {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%s %s has %d executions", node.InstanceID, node.Name, count), func() bool { return len(s.Executions(node)) >= count })
	var drains []Drain
	for _, e := range s.Executions(node)[:count] {
		drains = append(drains, Drain{e.ARN, s})
	}
	return drains
}

// Start starts an execution by hand, with its input given as a format and its arguments.
func (s *Scene) Start(format string, args ...any) Drain {
	s.t.Helper()
	name := fmt.Sprintf("by-hand-%d", len(s.StepFunctions.Executions()))
	arn, err := s.StepFunctions.Start(s.StateMachineARN(), name, fmt.Sprintf(format, args...))
	s.Check(err)
	return Drain{arn, s}
}

// Now returns the execution as it stands.
func (d Drain) Now() stepfunctions.Execution {
	d.scene.t.Helper()
	execution, err := d.scene.StepFunctions.Execution(d.ARN)
	d.scene.Check(err)
	return execution
}

// Says waits until a step's summary has contained text since the start or the last redrive, and
// returns that summary.
func (d Drain) Says(text string) (summary string) {
	d.scene.t.Helper()
	d.scene.Eventually(fmt.Sprintf("the drain says %q", text), func() bool {
		d.scene.t.Helper()
		execution := d.Now()
		for _, state := range execution.States {
			if state.Type != "Task" || state.Exited.Before(execution.Redriven) {
				continue
			}
			if summary = sandbox.Summary(state.Output); strings.Contains(summary, text) {
				return true
			}
		}
		if execution.Status != stepfunctions.Running {
			d.scene.t.Fatalf("the drain ended as %s without saying %q", execution.Status, text)
		}
		return false
	})
	return summary
}

// Ends waits for the execution to end, in whatever way.
func (d Drain) Ends() stepfunctions.Execution {
	d.scene.t.Helper()
	ctx, cancel := context.WithTimeout(d.scene.ctx, d.scene.Patience)
	defer cancel()
	execution, err := d.scene.StepFunctions.Wait(ctx, d.ARN)
	if err != nil {
		d.scene.t.Fatalf("waiting for %s to end: %v", d.ARN, err)
	}
	return execution
}

// Succeeds waits for the execution to end, which must be a success.
func (d Drain) Succeeds() stepfunctions.Execution {
	d.scene.t.Helper()
	e := d.Ends()
	if e.Status != stepfunctions.Succeeded {
		d.scene.t.Fatalf("%s ended as %s: %s: %s", e.Name, e.Status, e.Error, sandbox.Message(e.Cause))
	}
	return e
}

// Fails waits for the execution to end, which must be with the named error, and returns its message.
func (d Drain) Fails(errorName string) string {
	d.scene.t.Helper()
	e := d.Ends()
	if e.Status != stepfunctions.Failed || e.Error != errorName {
		d.scene.t.Fatalf("%s ended as %s %s %s; want the error %s", e.Name, e.Status, e.Error, sandbox.Message(e.Cause), errorName)
	}
	return sandbox.Message(e.Cause)
}

// Stop stops the execution.
func (d Drain) Stop() {
	d.scene.t.Helper()
	d.scene.Check(d.scene.StepFunctions.Stop(d.ARN, "", ""))
}

// Redrive redrives the execution.
func (d Drain) Redrive() Drain {
	d.scene.t.Helper()
	d.scene.Check(d.scene.StepFunctions.Redrive(d.ARN))
	return d
}

// IsAnnounced waits until the bus has the stack's own events of the drain's start and its end.
func (d Drain) IsAnnounced() {
	d.scene.t.Helper()
	for _, kind := range []drainevent.Type{drainevent.Started, drainevent.Ended} {
		d.scene.Eventually("the bus has the event "+string(kind), func() bool {
			return slices.ContainsFunc(d.scene.Bus.Records(), func(r eventbridge.Record) bool {
				return r.DetailType == string(kind) && strings.Contains(string(r.Event), strconv.Quote(d.ARN))
			})
		})
	}
}

// StartCampaign is Start for a campaign, as the console or a schedule would.
func (s *Scene) StartCampaign(format string, args ...any) Drain {
	s.t.Helper()
	name := fmt.Sprintf("campaign-%d", len(s.StepFunctions.Executions()))
	arn, err := s.StepFunctions.Start(s.CampaignMachineARN(), name, fmt.Sprintf(format, args...))
	s.Check(err)
	return Drain{arn, s}
}

// Campaigns waits for the first count executions of campaigns to start.
func (s *Scene) Campaigns(count int) (campaigns []Drain) {
	s.t.Helper()
	s.Eventually(fmt.Sprint(count, " campaigns have started"), func() bool {
		campaigns = nil
		for _, e := range s.StepFunctions.Executions() {
			if e.StateMachineARN == s.CampaignMachineARN() {
				campaigns = append(campaigns, Drain{e.ARN, s})
			}
		}
		return len(campaigns) >= count
	})
	return campaigns[:count]
}
