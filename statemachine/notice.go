package statemachine

import (
	"github.com/aws/aws-cdk-go/awscdk/v2"
	sfn "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	"github.com/aws/constructs-go/constructs/v10"
)

// firstDeliverySeconds is how long dispatch may take over a notice when Lambda has room and EC2 is slow.
const firstDeliverySeconds = 5.0

// Notice returns the first state of the graph that delivers a two-minute notice a second time:
//
//	WaitForFirstDelivery ─► DispatchAgain ─► Done
//
// Lambda doubles its pause each time an event is throttled, and waits a minute after an error, which can use up the notice.
// This graph has no Catch, because the first delivery ends in the dead-letter queue if it keeps failing.
func Notice(scope constructs.Construct, functions Functions) sfn.IChainable {
	again := task(scope, "DispatchAgain", "Starts the notice's drain, unless that exists or the instance is not ours.",
		functions["dispatch"], sfn.TaskInput_FromObject(&map[string]any{"again": sfn.JsonPath_EntirePayload()}), sfn.JsonPath_DISCARD())
	retryFaults(again, sfn.Errors_ALL())
	return sfn.NewWait(scope, new("WaitForFirstDelivery"), &sfn.WaitProps{
		Comment: new("Waits while EventBridge delivers the notice straight to the function."),
		Time:    sfn.WaitTime_Duration(awscdk.Duration_Seconds(new(firstDeliverySeconds))),
	}).Next(again).Next(succeed(scope, "The notice has its drain, or needs none."))
}
