package statemachine

import (
	sfn "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/nodedrainer/node-drainer/internal/stage"
)

// Drain returns the first state of a drain.
func Drain(scope constructs.Construct, functions Functions, route Route) sfn.IChainable {
	return graph{
		route: route, notifications: stage.Notifications, payload: drainPayload,
		attention: stage.Stage{Name: stage.NeedsAttention, Function: "attention",
			Comment: "Fails the execution with its cause and the fix, passes when it is redriven, and hands the drain over after an upgrade."},
		done: "The drain has ended, and the output has its receipt.",
	}.build(scope, functions)
}

func drainPayload(s stage.Stage) sfn.TaskInput {
	fields := map[string]any{
		"drain.$":        "$",
		"stage":          string(s.Name),
		"graph":          2, // If a deploy is rolled back, the functions before it would otherwise end this graph's drains half done.
		"executionArn.$": "$$.Execution.Id",
		"startTime.$":    "$$.Execution.StartTime",
		"redriveCount.$": "$$.Execution.RedriveCount",
	}
	if len(s.Waits) > 0 {
		// A step of the user's may ask for any exit of its point: one that its Choice lacks leads on to the next step.
		if s.UserStep != "" {
			s = stage.OfUser(s.Point, s.UserStep)
		}
		fields["leadsTo"] = answersOf(s)
	}
	if s.Name == stage.NeedsAttention {
		fields["leadsTo"] = []string{string(stage.Drain[0].Name)}
	}
	if s.UserStep != "" {
		fields["userStep"], fields["point"] = s.UserStep, string(s.Point)
	}
	return sfn.TaskInput_FromObject(&fields)
}
