// Package statemachine holds the graphs: states, choices, retries and catches. What a step does,
// and which step is next, is decided by the functions.
package statemachine

import (
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	sfn "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/nodedrainer/node-drainer/internal/drain"
)

// Steps are the Tasks that NextStep chooses from.
var Steps = []drain.Step{
	drain.ResolveNode, drain.Cordon, drain.Deregister, drain.EvictBatch, drain.CheckPods,
	drain.CheckVolumes, drain.CheckELB, drain.DeleteNode, drain.Complete,
}

// Drain returns the first state of a drain. Every step says in the document which is next:
//
//	a step ─► MustWait ─► (Notify) ─► (Wait) ─► NextStep ─► a step, or Done
//	   └── a function that keeps failing ──► NeedsAttention ── redrive ─► ResolveNode
func Drain(scope constructs.Construct, functions map[drain.Step]awslambda.IFunction, notifier awslambda.IFunction) sfn.IChainable {
	nextStep := sfn.NewChoice(scope, new("NextStep"), nil)
	wait := waitAsAsked(scope)
	wait.Next(nextStep)

	notify := task(scope, "Notify", notifier, drainAndExecution(), sfn.JsonPath_DISCARD())
	notify.AddCatch(wait, &sfn.CatchProps{ResultPath: sfn.JsonPath_DISCARD()})
	notify.Next(wait)

	mustWait := sfn.NewChoice(scope, new("MustWait"), nil).
		When(sfn.Condition_IsPresent(new("$.notice")), notify, nil).
		When(asksToWait(), wait, nil).
		Otherwise(nextStep)

	// A Task that throws, and not a Fail state, which a redrive would only enter again.
	needsAttention := task(scope, string(drain.NeedsAttention), functions[drain.NeedsAttention], drainAndExecution(), nil)
	retryFaults(needsAttention, lambdaFaults...)

	steps := map[drain.Step]sfn.TaskStateBase{}
	for _, name := range Steps {
		step := task(scope, string(name), functions[name], drainAndExecution(), nil)
		retryFaults(step, sfn.Errors_ALL())
		step.AddCatch(needsAttention, &sfn.CatchProps{ResultPath: new("$.error")})
		step.Next(mustWait)
		nextStep.When(nextIs(name), step, nil)
		steps[name] = step
	}
	nextStep.When(nextIs(drain.Done), sfn.NewSucceed(scope, new(string(drain.Done)), nil), nil).Otherwise(needsAttention)
	needsAttention.Next(steps[drain.ResolveNode])
	return steps[drain.ResolveNode]
}

func nextIs(step drain.Step) sfn.Condition {
	return sfn.Condition_StringEquals(new("$.next"), new(string(step)))
}

func drainAndExecution() sfn.TaskInput {
	return sfn.TaskInput_FromObject(&map[string]any{
		"drain.$":        "$",
		"executionArn.$": "$$.Execution.Id",
		"redriveCount.$": "$$.Execution.RedriveCount",
	})
}
