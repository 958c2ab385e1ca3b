package notify

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nodedrainer/node-drainer/internal/cloud"
	"github.com/nodedrainer/node-drainer/internal/config"
	"github.com/nodedrainer/node-drainer/internal/display"
	"github.com/nodedrainer/node-drainer/internal/executions"
	"github.com/nodedrainer/node-drainer/internal/failure"
)

func (in input) ofCampaign(deployment config.Deployment) bool {
	return in.Campaign != nil || in.Detail.StateMachineARN == config.CampaignName(deployment.StateMachineARN)
}

// campaignMessage tells of a good end too, since nobody may be watching.
func campaignMessage(deployment config.Deployment, in input) message {
	if d := in.Campaign; d != nil {
		return message{
			subject: display.Plain("campaign "+ended+": "+d.Name+" of cluster "+d.Cluster, 400),
			text:    plainLines(slices.Concat([]string{d.Summary}, d.Tally.Harms(), d.Notes)), link: deployment.ExecutionLink(in.ExecutionARN),
		}
	}
	cause, name := cmp.Or(failure.MessageIn(in.Detail.Cause), "No cause was given."), executions.DrainName(in.Detail.ExecutionARN)
	text := display.Plain(strings.TrimPrefix(in.Detail.Error+": "+cause, ": "), 2500)
	if in.Detail.Status == cloud.Aborted {
		text += "\nIt starts nothing more. `drainctl show " + display.Plain(in.Detail.Name, 80) + "` says how far it came."
	}
	return message{
		subject: display.Plain("campaign "+in.event()+": "+name, 400), text: text, link: deployment.ExecutionLink(in.Detail.ExecutionARN),
	}
}
