package statemachine

import (
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	sfn "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	"github.com/aws/constructs-go/constructs/v10"
)

// Launch returns the first state of the launch hook's graph:
//
//	CheckNode ─► MustWait ─► Wait ─► CheckNode
//	    │            └─► CompleteLaunch
//	    └── any error ──────► CompleteLaunch
func Launch(scope constructs.Construct, checker, completer awslambda.IFunction) sfn.IChainable {
	complete := task(scope, "CompleteLaunch", completer, nil, nil)
	retryFaults(complete, sfn.Errors_ALL())

	check := task(scope, "CheckNode", checker, nil, nil)
	retryFaults(check, sfn.Errors_ALL())
	check.AddCatch(complete, &sfn.CatchProps{ResultPath: new("$.error")})

	wait := waitAsAsked(scope)
	wait.Next(check)
	check.Next(sfn.NewChoice(scope, new("MustWait"), nil).When(asksToWait(), wait, nil).Otherwise(complete))
	return check
}
