package statemachine

import (
	sfn "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	"github.com/aws/constructs-go/constructs/v10"

	"github.com/nodedrainer/node-drainer/internal/stage"
)

// Campaign returns the first state of a campaign.
func Campaign(scope constructs.Construct, functions Functions) sfn.IChainable {
	return graph{
		route: Route{stages: stage.Campaign}, notifications: stage.CampaignNotifications, payload: campaignPayload,
		attention: stage.Stage{Name: stage.NeedsAttention, Function: stage.CampaignFunction,
			Comment: "Fails the execution with its cause and the fix, passes when it is redriven, and hands over when the history is full."},
		done: "The campaign has ended, and the output has its tally.",
	}.build(scope, functions)
}

func campaignPayload(s stage.Stage) sfn.TaskInput {
	fields := map[string]any{
		"campaign.$":     "$",
		"stage":          string(s.Name),
		"executionArn.$": "$$.Execution.Id",
		"startTime.$":    "$$.Execution.StartTime",
		"redriveCount.$": "$$.Execution.RedriveCount",
	}
	if len(s.Waits) > 0 {
		fields["leadsTo"] = answersOf(s)
	}
	return sfn.TaskInput_FromObject(&fields)
}
